"""Faster arithmetic for the networks that a run trains."""
