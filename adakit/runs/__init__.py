"""Whole runs: from settings to a run folder, and back to a model."""
