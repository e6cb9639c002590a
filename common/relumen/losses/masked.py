"""Means over a region."""

from torch import Tensor


def compute_masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted mean of each sample in a batch; zero for a sample with no weight."""
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp_min(1e-6)
