"""Voxelisation of a lattice flow: rotation, scaling, and averaging over each voxel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from relumen.data.types import Float64Array
from relumen.flow.simulation.flows import LatticeFlow
from relumen.transforms.spheres import MAX_DISTANCE_VOXELS

_WALL_LAYER_CELLS = 1.5


@dataclass(frozen=True)
class SamplingGrid:
    """The orientation, spacing and maximum size of an image grid on a lattice.

    With `includes_wall`, a voxel's mean velocity counts its fraction outside the lumen as zero.
    Otherwise it is the mean over the blood only.
    """

    rotation: Float64Array  # its columns are the image's axes in the lattice
    voxel_cells: Float64Array  # the voxel size along each axis, in cells
    max_size: int
    includes_wall: bool = True

    @classmethod
    def sample(
        cls, flow: LatticeFlow, radius_voxels: float, max_size: int, rng: Generator
    ) -> "SamplingGrid":
        anisotropy = np.ones(3)
        if rng.random() < 0.4:
            factors = [1, rng.choice([1, rng.uniform(1, 1.4)]), rng.uniform(1, 2.2)]
            anisotropy = rng.permutation(np.array(factors))
        mean_voxel_cells = flow.radius / radius_voxels
        # Vessels often run nearly along an axis, since scans are planned on them.
        rotation = (
            Rotation.random(rng=rng) if rng.random() < 0.85 else _sample_aligned_rotation(flow, rng)
        )
        voxel_cells = mean_voxel_cells * anisotropy / anisotropy.prod() ** (1 / 3)
        return cls(rotation.as_matrix(), voxel_cells, max_size, rng.random() < 0.5)


def voxelise_flow(
    flow: LatticeFlow, frames: Sequence[int], grid: SamplingGrid, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Return the velocity (frames, 3, x, y, z) and the lumen fraction (x, y, z)."""
    to_lattice = torch.from_numpy(grid.rotation * grid.voxel_cells).float()
    corner, shape = _sample_field_of_view(flow, grid, rng)
    voxels = torch.cartesian_prod(*(torch.arange(size) for size in shape))
    centres = (voxels + corner) @ to_lattice.T
    depth = torch.from_numpy(flow.depth)[None]
    half_diagonal = float(np.linalg.norm(grid.voxel_cells)) / 2
    shifted_depth = depth + MAX_DISTANCE_VOXELS  # zero far outside, as the padding is
    centre_depth = (
        _interpolate(_pad_periodic(shifted_depth, flow), centres, flow)[0] - MAX_DISTANCE_VOXELS
    )
    is_near_lumen = centre_depth >= -min(half_diagonal, MAX_DISTANCE_VOXELS)

    # Interpolating the ratio of velocity to wall distance avoids staircase artefacts.
    fields = torch.zeros(3 * len(frames) + 2, *flow.depth.shape)
    fields[0] = shifted_depth
    fields[1] = depth.clamp(0, _WALL_LAYER_CELLS)
    fields[2:, depth[0] > 0] = torch.from_numpy(flow.velocity[list(frames)]).flatten(0, 1)
    fields = _pad_periodic(fields, flow)
    subsample_count = min(4, 1 + math.ceil(grid.voxel_cells.max()))
    steps = (torch.arange(subsample_count) + 0.5) / subsample_count - 0.5
    lumen_sum = torch.zeros(int(is_near_lumen.sum()))
    momentum = torch.zeros(len(fields) - 2, int(is_near_lumen.sum()))
    for offset in torch.cartesian_prod(steps, steps, steps) @ to_lattice.T:
        values = _interpolate(fields, centres[is_near_lumen] + offset, flow)
        sample_depth = values[0] - MAX_DISTANCE_VOXELS
        inside = (0.5 + sample_depth * subsample_count / grid.voxel_cells.mean()).clamp(0, 1)
        lumen_sum += inside
        momentum += values[2:] * (
            inside * sample_depth.clamp(0, _WALL_LAYER_CELLS) / (values[1] + 1e-4)
        )
    velocity = torch.zeros(len(momentum), len(voxels))
    lumen = torch.zeros(len(voxels))
    velocity[:, is_near_lumen] = momentum / (
        subsample_count**3 if grid.includes_wall else lumen_sum.clamp_min(1e-6)
    )
    lumen[is_near_lumen] = lumen_sum / subsample_count**3
    rotated = torch.from_numpy(grid.rotation.T).float() @ velocity.view(len(frames), 3, -1)
    return rotated.view(len(frames), 3, *shape), lumen.view(shape)


def _sample_field_of_view(
    flow: LatticeFlow, grid: SamplingGrid, rng: Generator
) -> tuple[Tensor, list[int]]:
    """Return the corner and shape of the flow plus a margin, randomly cropped to fit `grid`."""
    lumen_points = np.argwhere(flow.depth > 0)[::7] @ grid.rotation / grid.voxel_cells
    margin = grid.max_size if flow.is_periodic else 6
    low = lumen_points.min(0) - margin
    high = lumen_points.max(0) + margin
    sizes = np.minimum(2 * np.ceil((high - low) / 2), grid.max_size)
    corner = np.clip(rng.choice(lumen_points) - sizes / 2, low, np.maximum(low, high - sizes))
    return torch.from_numpy(corner + rng.random(3)).float(), sizes.astype(int).tolist()


def _sample_aligned_rotation(flow: LatticeFlow, rng: Generator) -> Rotation:
    axes = np.linalg.eigh(np.cov(np.argwhere(flow.depth > 0).T)).eigenvectors
    aligned = Rotation.from_matrix(axes * np.linalg.det(axes))
    return aligned * Rotation.from_rotvec(rng.normal(0, 0.05, 3))


def _pad_periodic(volumes: Tensor, flow: LatticeFlow) -> Tensor:
    """Repeat the first plane of each axis of a periodic lattice after its last."""
    return functional.pad(volumes, [0, 1] * 3, mode="circular") if flow.is_periodic else volumes


def _interpolate(volumes: Tensor, points: Tensor, flow: LatticeFlow) -> Tensor:
    if flow.is_periodic:
        points = points % torch.tensor(flow.depth.shape)
    grid = (2 * points / (torch.tensor(volumes.shape[1:]) - 1) - 1).flip(-1)
    values = functional.grid_sample(volumes[None], grid[None, None, None], align_corners=True)
    return values[0, :, 0, 0]
