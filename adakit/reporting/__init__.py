"""What happened in a run: diagnoses, plots and report.html."""
