from .evaluator import MrPetEvaluator
from .metrics import MraScorer, PetScorer, compute_task_intervals

__all__ = ["MrPetEvaluator", "MraScorer", "PetScorer", "compute_task_intervals"]
