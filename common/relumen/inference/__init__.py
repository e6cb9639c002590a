"""Running a predictor over cases, and reporting the results."""
