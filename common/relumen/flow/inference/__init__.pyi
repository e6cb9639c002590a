from .cases import read_frame_volumes
from .predictor import FlowPredictor
from .report import render_flow_report
from .runner import FlowInferenceRunner
from .scan import CycleInput
from .transforms import SuperResolveFlowd

__all__ = [
    "CycleInput",
    "FlowInferenceRunner",
    "FlowPredictor",
    "SuperResolveFlowd",
    "read_frame_volumes",
    "render_flow_report",
]
