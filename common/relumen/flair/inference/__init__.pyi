from .predictor import FlairPredictor
from .report import render_flair_report
from .runner import FlairInferenceRunner
from .transforms import DenoiseFlaird

__all__ = ["DenoiseFlaird", "FlairInferenceRunner", "FlairPredictor", "render_flair_report"]
