"""Faster arithmetic for the length of a run."""
