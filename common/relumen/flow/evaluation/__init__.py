"""The 4D flow evaluator and its metrics."""
