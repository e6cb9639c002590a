"""Runnable examples on generated cases."""
