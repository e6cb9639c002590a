"""Metrics that compare a result with its reference."""
