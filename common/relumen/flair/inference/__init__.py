"""FLAIR cases, predictor, quality checks and report."""
