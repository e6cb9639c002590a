from .assessment import assess_case
from .cases import MrPetCase
from .predictor import MrPetPrediction, MrPetPredictor
from .report import render_mrpet_report
from .runner import MrPetInferenceRunner, write_findings
from .task_inputs import create_artery_input, create_perfusion_input
from .transforms import ReconstructMrPetd
from .vessel_segmenter import VesselSegmenter, compute_head_mask, compute_scalp_mask

__all__ = [
    "MrPetCase",
    "MrPetInferenceRunner",
    "MrPetPrediction",
    "MrPetPredictor",
    "ReconstructMrPetd",
    "VesselSegmenter",
    "assess_case",
    "compute_head_mask",
    "compute_scalp_mask",
    "create_artery_input",
    "create_perfusion_input",
    "render_mrpet_report",
    "write_findings",
]
