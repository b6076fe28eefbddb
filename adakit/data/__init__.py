"""Reading, checking and batching images."""
