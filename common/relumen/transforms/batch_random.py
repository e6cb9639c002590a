"""Random parameters, fields and shapes for a whole batch, sampled on its device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Range = tuple[float, float]
_WARP_LENGTH_VOXELS = 3.5
_TUBE_ELONGATION = (3.0, 15.0)
_EDGE_WIDTH_VOXELS = (0.1, 0.45)


@contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, and restore their state afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def add_volume_axes(values: Tensor) -> Tensor:
    """Reshape one value per sample to (batch, 1, 1, 1, 1)."""
    return values.view(-1, 1, 1, 1, 1)


def compute_sample_max(volumes: Tensor) -> Tensor:
    """Return each sample's maximum, shaped (batch, 1, 1, 1, 1)."""
    return volumes.amax((1, 2, 3, 4), keepdim=True)


def compute_sample_mean(volumes: Tensor, mask: Tensor) -> Tensor:
    """Return each sample's mean within `mask`, shaped (batch, 1, 1, 1, 1); 0 if that is empty."""
    axes = (1, 2, 3, 4)
    return (volumes * mask).sum(axes, keepdim=True) / mask.sum(axes, keepdim=True).clamp_min(1)


@dataclass(frozen=True)
class BatchRandom:
    """Samples from torch's global generator. Parameters are shaped (batch, count, 1, 1, 1)."""

    batch_size: int
    shape: Sequence[int]
    device: torch.device

    def sample_uniform(self, low: float = 0.0, high: float = 1.0, count: int = 1) -> Tensor:
        values = torch.empty(self.batch_size, count, 1, 1, 1, device=self.device)
        return values.uniform_(low, high)

    def sample_log_uniform(
        self, low: float, high: float, count: int = 1, skew: float = 1.0
    ) -> Tensor:
        """Sample between `low` and `high`; a `skew` above 1 favours `low`."""
        values: Tensor = low * (high / low) ** self.sample_uniform(count=count) ** skew
        return values

    def sample_bernoulli(self, probability: float, count: int = 1) -> Tensor:
        return self.sample_uniform(count=count) < probability

    def sample_normal(self, count: int = 1) -> Tensor:
        return torch.randn(self.batch_size, count, 1, 1, 1, device=self.device)

    def sample_field(self, length_voxels: float, count: int = 1) -> Tensor:
        """Sample smooth fields (batch, count, x, y, z) of about unit standard deviation."""
        knot_shape = [round(size / length_voxels) + 2 for size in self.shape]
        knots = 1.8 * torch.randn(self.batch_size, count, *knot_shape, device=self.device)
        return functional.interpolate(
            knots, tuple(self.shape), mode="trilinear", align_corners=True
        )

    def sample_blobs(
        self, count: int, radius_voxels: Range, tube_probability: float = 0.0
    ) -> Tensor:
        """Sample spheres, irregular ellipsoids and tubes, as (batch, count, x, y, z) in [0, 1]."""
        radius = self.sample_log_uniform(*radius_voxels, count, skew=1.8)
        irregularity = self.sample_bernoulli(0.7, count)
        directions = torch.stack([self.sample_normal(count) for _ in self.shape])
        directions /= directions.norm(dim=0)
        squared_distance = along_tube = torch.zeros((), device=self.device)
        for axis, size in enumerate(self.shape):
            index = torch.arange(size, device=self.device).view(-1, *[1] * (2 - axis))
            stretch = torch.exp(0.25 * irregularity * self.sample_normal(count))
            offset = (index - (size - 1) * self.sample_uniform(count=count)) * stretch
            squared_distance = squared_distance + offset**2
            along_tube = along_tube + offset * directions[axis]
        is_tube = self.sample_bernoulli(tube_probability, count) & (radius < 3)
        elongation = self.sample_log_uniform(*_TUBE_ELONGATION, count)
        squared_distance = squared_distance - is_tube * (1 - elongation**-2) * along_tube**2
        warp = 0.12 * irregularity * radius.clamp_max(5) * self.sample_field(_WARP_LENGTH_VOXELS)
        depth = radius + warp - squared_distance.relu().sqrt()
        edge = torch.sigmoid(depth / self.sample_uniform(*_EDGE_WIDTH_VOXELS, count))
        return (1.002 * edge - 0.002).relu()  # exactly zero far away, with no denormal numbers
