"""The run folder: its format, snapshots, results and the saved model."""
