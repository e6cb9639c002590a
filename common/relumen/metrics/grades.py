"""Agreement between two sets of grades or classes."""

from typing import Any

import torch
from monai.metrics import CumulativeIterationMetric
from torch import Tensor


def compute_agreement(prediction: Tensor, reference: Tensor) -> dict[str, float]:
    """Compute the accuracy and Cohen's κ."""
    accuracy = (prediction == reference).double().mean()
    grades = reference.unique()[:, None]
    predicted_frequencies = (prediction == grades).double().mean(1)
    reference_frequencies = (reference == grades).double().mean(1)
    expected_agreement = predicted_frequencies @ reference_frequencies
    return {
        "accuracy": accuracy.item(),
        "kappa": ((accuracy - expected_agreement) / (1 - expected_agreement)).item(),
    }


class GradeMetric(CumulativeIterationMetric):
    """Accumulates integer grades (batch,), and aggregates `compute_agreement` over all ranks."""

    def aggregate(self) -> dict[str, float]:
        return compute_agreement(*torch.as_tensor(self.get_buffer()).T)

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **_: Any) -> Tensor:
        assert y is not None
        return torch.stack([y_pred.flatten(), y.flatten()], 1)
