from .dataset_preparation import (
    DatasetCase,
    DatasetCredit,
    assign_split,
    prepare_cases,
    select_splits,
)
from .evaluator import Evaluator

__all__ = [
    "DatasetCase",
    "DatasetCredit",
    "Evaluator",
    "assign_split",
    "prepare_cases",
    "select_splits",
]
