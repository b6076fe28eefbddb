"""Running a network forwards only, by the fastest means that suits the machine and the amount of work."""
