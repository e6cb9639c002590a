"""Random sampling that several simulations use."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.transforms.filters import apply_axis_matrices


def sample_choice[T](rng: Generator, options: Sequence[T]) -> T:
    """Select one of `options` with uniform probability."""
    return options[int(rng.integers(len(options)))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample between `low` and `high`, uniformly in the logarithm."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_smooth_field(shape: Sequence[int], width_voxels: float, rng: Generator) -> Tensor:
    """Sample a Gaussian field of unit variance, correlated over about `width_voxels`."""
    matrices = []
    for size in shape:
        knots = torch.arange(-2, size / width_voxels + 2) - rng.random()
        distances = (torch.arange(size)[:, None] / width_voxels - knots).abs()
        weights = torch.exp(-(distances**2)) * (distances < 3)
        matrices.append(weights / weights.norm(dim=1, keepdim=True))
    noise = rng.standard_normal([matrix.shape[1] for matrix in matrices], np.float32)
    return apply_axis_matrices(torch.from_numpy(noise), matrices)
