"""report.html: what happened in a run."""
