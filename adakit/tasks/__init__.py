"""The contract of a task, and nothing about any one task."""
