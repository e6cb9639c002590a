from .grades import GradeMetric, compute_agreement
from .lesion import Lesion, find_lesions
from .perceptual import VggDistance
from .significance import adjust_p_values, compute_paired_p_value
from .similarity import mse, psnr_db, ssim
from .topology import barcode, compute_betti_numbers, draw_barcodes
from .uptake import UptakeMetric, bland_altman
from .vascular import VascularMetric, compare_trees, estimate_min_contrast
from .velocity import compute_velocity_errors
from .vessel_graph import VesselGraph, build_vessel_graph
from .vessel_mask import segment_vessels
from .vessel_tree import VesselTree

__all__ = [
    "GradeMetric",
    "Lesion",
    "UptakeMetric",
    "VascularMetric",
    "VesselGraph",
    "VesselTree",
    "VggDistance",
    "adjust_p_values",
    "barcode",
    "bland_altman",
    "build_vessel_graph",
    "compare_trees",
    "compute_agreement",
    "compute_betti_numbers",
    "compute_paired_p_value",
    "compute_velocity_errors",
    "draw_barcodes",
    "estimate_min_contrast",
    "find_lesions",
    "mse",
    "psnr_db",
    "segment_vessels",
    "ssim",
]
