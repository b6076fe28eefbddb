"""A delivered model in use: predicting, scoring and exporting."""
