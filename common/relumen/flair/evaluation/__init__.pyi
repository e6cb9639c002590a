from .evaluator import FlairEvaluator, add_seeded_noise
from .metrics import FlairScorer, compute_pooled_contrast

__all__ = ["FlairEvaluator", "FlairScorer", "add_seeded_noise", "compute_pooled_contrast"]
