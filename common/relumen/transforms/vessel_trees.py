"""Random vessel trees, which are added to real anatomy in training."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.data.types import Float64Array
from relumen.transforms.filters import apply_axis_matrices, compute_lanczos_matrix
from relumen.transforms.spheres import rasterise_spheres
from relumen.transforms.symmetry import Symmetry

_OVERSAMPLING = 2
_VOXELS_PER_BRANCH = 7000
_ROOT_RADIUS_VOXELS = (1.0, 4.2)
_MIN_RADIUS_VOXELS = 0.38
_LESION_PROBABILITY = 0.25
_LESION_RADIUS_CHANGES = (-0.5, -0.75, -1.3, 0.9)  # two stenoses, an occlusion and an aneurysm
# The range of each child's radius relative to its parent's, and its direction's standard deviation.
_CHILDREN = (((0.78, 0.95), 0.3), ((0.4, 0.8), 0.9))


@dataclass(frozen=True, kw_only=True)
class VesselTreeSampler:
    """Cuts patches from `volume_count` periodic cubes of tortuous, branching vessels."""

    volume_count: int = 12
    volume_size: int = 100

    def sample_patch(self, shape: Sequence[int], rng: Generator) -> Tensor:
        """Sample the vessels' partial-volume brightness, from 0 to about 1."""
        volume = _generate_volume(self.volume_size, int(rng.integers(self.volume_count)))
        symmetry = Symmetry.sample(rng)
        for axis, size in zip(symmetry.order, shape, strict=True):
            indices = torch.arange(size) + int(rng.integers(self.volume_size))
            volume = volume.index_select(axis, indices % self.volume_size)
        return symmetry.transform_volume(volume)


@cache
def _generate_volume(size: int, seed: int) -> Tensor:
    spheres = _sample_trees(size, np.random.default_rng(seed))
    depth = torch.from_numpy(rasterise_spheres(_OVERSAMPLING * spheres, _OVERSAMPLING * size))
    # Laminar inflow makes a vessel's centre brighter than its wall.
    brightness = (depth + 0.5).clamp(0, 1) * (0.55 + 0.45 * (depth / 3).clamp(0, 1))
    positions = _OVERSAMPLING * torch.arange(size) + (_OVERSAMPLING - 1) / 2
    return apply_axis_matrices(
        brightness, [compute_lanczos_matrix(positions, len(depth), _OVERSAMPLING)] * 3
    )


def _sample_trees(size: int, rng: Generator) -> Float64Array:
    """Grow trees breadth first, as rows of (x, y, z, radius) along their centrelines."""
    pending = deque(
        (rng.random(3) * size, rng.normal(size=3), rng.uniform(*_ROOT_RADIUS_VOXELS))
        for _ in range(rng.integers(2, 5))
    )
    branches: list[Float64Array] = []
    while pending and len(branches) < size**3 / _VOXELS_PER_BRANCH:
        start, direction, radius = pending.popleft()
        spheres, end_direction = _sample_branch(start, direction, radius, rng)
        branches.append(spheres[spheres[:, 3] > 0.1])
        for radius_ratios, direction_std in _CHILDREN:
            child_radius = radius * rng.uniform(*radius_ratios)
            child_direction = end_direction + rng.normal(0, direction_std, 3)
            if child_radius > _MIN_RADIUS_VOXELS:
                pending.append((spheres[-1, :3], child_direction, child_radius))
    return np.concatenate(branches)


def _sample_branch(
    start: Float64Array, direction: Float64Array, radius: float, rng: Generator
) -> tuple[Float64Array, Float64Array]:
    """Return a branch's spheres, and its final direction."""
    length = rng.uniform(10, 45) * radius**0.5
    step = max(0.35, 0.3 * radius)
    distances = np.arange(0, length, step)
    knot_distances = np.linspace(0, length, int(length / (4 + 2.5 * radius)) + 2)
    knots = rng.normal(0, rng.uniform(0.35, 0.9), (3, len(knot_distances))).cumsum(1)
    deflections = [np.interp(distances, knot_distances, values - values[0]) for values in knots]
    tangents = direction / np.linalg.norm(direction) + np.stack(deflections, 1)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    undulation = np.sin(distances / (4 + 2.5 * radius) * rng.uniform(1, 4) + rng.uniform(0, 6))
    radii = radius * (1 - 0.08 * distances / length) * (1 + 0.08 * undulation)
    if rng.random() < _LESION_PROBABILITY:
        offsets = (distances - rng.uniform(0, length)) / (radius * rng.uniform(1, 3))
        radii *= 1 + rng.choice(_LESION_RADIUS_CHANGES) * np.exp(-(offsets**2))
    return np.column_stack([start + step * tangents.cumsum(0), radii]), tangents[-1]
