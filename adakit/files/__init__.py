"""Writing to disk without damaging or deleting what is there."""
