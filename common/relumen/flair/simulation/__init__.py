"""Simulated anatomy, and simulated fast scans of it."""

from relumen.flair.simulation.batch_simulator import FlairBatchSimulator
from relumen.flair.simulation.noise import NoiseSimulator

__all__ = ["FlairBatchSimulator", "NoiseSimulator"]
