"""The speed tables of docs/benchmarks."""
