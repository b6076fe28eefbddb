"""Where images meet the model before the loop: batches, and the frozen trunk's cached features."""
