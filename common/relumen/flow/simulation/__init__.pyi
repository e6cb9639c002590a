from .batch_simulator import MARGIN, FlowBatchSimulator
from .cohort import write_references
from .flows import sample_analytic_flow, solve_periodic_flow
from .inflow_waveform import InflowWaveform
from .inlet_solver import solve_pulsatile_flow
from .pairs import open_pair_writer
from .paper_acquisition import PaperAcquisition, PaperAcquisitionSimulator
from .random_acquisition import RandomAcquisitionSimulator
from .shapes import sample_bifurcation
from .vessel_geometry import Branch, VesselGeometry, normalise_vectors, rasterise_vessels
from .voxelisation import SamplingGrid, voxelise_flow
from .womersley_tube import WomersleyTube

__all__ = [
    "MARGIN",
    "Branch",
    "FlowBatchSimulator",
    "InflowWaveform",
    "PaperAcquisition",
    "PaperAcquisitionSimulator",
    "RandomAcquisitionSimulator",
    "SamplingGrid",
    "VesselGeometry",
    "WomersleyTube",
    "normalise_vectors",
    "open_pair_writer",
    "rasterise_vessels",
    "sample_analytic_flow",
    "sample_bifurcation",
    "solve_periodic_flow",
    "solve_pulsatile_flow",
    "voxelise_flow",
    "write_references",
]
