from .evaluator import FlowEvaluator
from .metrics import compute_dice, compute_interpolations, score_frame
from .samples import EvaluationSample, iterate_evaluation_samples, predict_samples

__all__ = [
    "EvaluationSample",
    "FlowEvaluator",
    "compute_dice",
    "compute_interpolations",
    "iterate_evaluation_samples",
    "predict_samples",
    "score_frame",
]
