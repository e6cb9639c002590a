"""Benchmarks of quality, speed and reliability."""
