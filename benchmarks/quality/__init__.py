"""The quality tables of docs/benchmarks."""
