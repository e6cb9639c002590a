"""The FLAIR evaluator and its metrics."""
