"""The process that adakit runs in: devices, ranks, seeds, precision and observers."""
