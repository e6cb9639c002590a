"""Simulated flows, and simulated scans of them."""

from relumen.flow.simulation.batch_simulator import MARGIN, FlowBatchSimulator
from relumen.flow.simulation.paper_acquisition import PaperAcquisition, PaperAcquisitionSimulator
from relumen.flow.simulation.random_acquisition import RandomAcquisitionSimulator

__all__ = [
    "MARGIN",
    "FlowBatchSimulator",
    "PaperAcquisition",
    "PaperAcquisitionSimulator",
    "RandomAcquisitionSimulator",
]
