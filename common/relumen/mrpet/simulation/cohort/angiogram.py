"""A synthetic time-of-flight angiogram, with brain tissue at about 1."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.data.types import Float64Array
from relumen.mrpet.simulation.cohort.anatomy import Anatomy
from relumen.mrpet.simulation.cohort.arteries import ArteryTree
from relumen.mrpet.simulation.cohort.stroke import Stroke
from relumen.transforms.filters import apply_axis_matrices, compute_lanczos_matrix
from relumen.transforms.grid import Grid
from relumen.transforms.random import sample_smooth_field

_CHUNK_SIZE = 1000


def rasterise_angiogram(
    brain: Anatomy, tree: ArteryTree, stroke: Stroke, grid: Grid, rng: Generator
) -> Tensor:
    """Render the angiogram at twice the resolution of `grid`.

    The affine of `grid` maps to atlas coordinates, and its last axis is the slab direction.
    """
    sizes = grid.shape
    high_resolution_grid = grid.double_resolution()
    matrices = [compute_lanczos_matrix(torch.arange(2 * size) / 2, size, 1.0) for size in sizes]
    image = apply_axis_matrices(_simulate_tissue(brain, stroke, grid, rng), matrices).relu_()

    # The inflow signal is highest at the inlets, and saturates downstream.
    travelled_mm = tree.compute_downstream_distances_mm(np.flatnonzero(tree.parents < 0))
    inflow = rng.uniform(3, 5.5) * (0.45 + 0.55 * np.exp(-travelled_mm / rng.uniform(90, 250)))
    calibre_gain = (tree.radii_mm / 1.2).clip(0, 1) ** 0.25
    lumen_fraction, excess = _rasterise_lumen(
        high_resolution_grid, tree, inflow * calibre_gain * stroke.signal
    )
    image += lumen_fraction.mul_(1 - image).add_(excess)

    slab = torch.linspace(-1, 1, high_resolution_grid.shape[2])
    # Sequentially acquired slabs have dark stripes at their boundaries.
    slab_boundaries = torch.cos(torch.pi * (slab + 1) * int(rng.integers(1, 5)) / 2) ** 8
    return image.mul_(
        torch.sigmoid(60 * (0.93 - slab.abs())) * (1 - rng.uniform(0, 0.12) * slab_boundaries)
    )


def _simulate_tissue(brain: Anatomy, stroke: Stroke, grid: Grid, rng: Generator) -> Tensor:
    def sample_field(width_mm: float) -> Tensor:
        return sample_smooth_field(grid.shape, width_mm / np.linalg.norm(grid.affine[:, 0]), rng)

    height = grid.resample(brain.height_mm)

    def compute_inside_mask(height_mm: Tensor | float) -> Tensor:
        return torch.sigmoid(3 * (height_mm - height))

    # Saturation flattens the contrast between tissues.
    tissue = grid.resample(brain.image, order=3).clamp(0, 1.6)
    tissue = tissue.lerp(compute_inside_mask(0), rng.uniform(0.1, 0.55))
    tissue *= 1 + rng.uniform(-0.15, 0.05) * grid.resample(stroke.core)
    bone_height_mm = rng.uniform(5.5, 8) + 0.7 * sample_field(15)
    skin_height_mm = bone_height_mm + rng.uniform(3.5, 6) + 0.7 * sample_field(12)
    marrow = (
        compute_inside_mask(bone_height_mm - 1.5) - compute_inside_mask(3)
    ).relu() * torch.sigmoid(2 * sample_field(6))
    fat = rng.uniform(1, 2) * torch.sigmoid(1.2 + sample_field(3) + sample_field(10))
    scalp = (compute_inside_mask(skin_height_mm) - compute_inside_mask(bone_height_mm)).relu() * (
        0.5 + fat * compute_inside_mask(skin_height_mm - 1.2)
    )
    head_image = (
        tissue * compute_inside_mask(2)
        + 0.15 * (compute_inside_mask(bone_height_mm) - compute_inside_mask(0))
        + 0.7 * marrow
        + scalp
    )
    return head_image * torch.exp(rng.uniform(0.03, 0.12) * sample_field(70))


def _rasterise_lumen(grid: Grid, tree: ArteryTree, contrast: Float64Array) -> tuple[Tensor, Tensor]:
    """Compute each voxel's fraction of flowing blood, and its signal in excess of tissue."""
    lumen_fraction, excess = torch.zeros(2, int(np.prod(grid.shape)))
    spacing_mm = torch.tensor(np.linalg.norm(grid.affine[:3, :3], axis=0)).float()
    centres, radii, contrasts = (
        torch.from_numpy(values[contrast > 0]).float()
        for values in (grid.to_voxel_coordinates(tree.points), tree.radii_mm, contrast)
    )
    limits = torch.tensor(grid.shape)
    for chunk in radii.argsort().split(_CHUNK_SIZE):
        half_width = int(radii[chunk].max() / spacing_mm.min() + 1)
        offsets = torch.cartesian_prod(*[torch.arange(-half_width, half_width + 1)] * 3)
        voxels = centres[chunk, None].round().long() + offsets
        distances = ((voxels - centres[chunk, None]) * spacing_mm).norm(dim=-1)
        radius = radii[chunk, None]
        partial_volume = (0.5 + (radius - distances) / spacing_mm.mean()).clamp(0, 1)
        signal = (
            partial_volume
            * contrasts[chunk, None]
            * (1 - 0.3 * (distances / radius).clamp(0, 1) ** 2)
        )
        is_valid = (partial_volume > 0) & ((voxels >= 0) & (voxels < limits)).all(-1)
        flat_indices = torch.from_numpy(
            np.ravel_multi_index(voxels[is_valid].numpy().T, grid.shape)
        )
        lumen_fraction.scatter_reduce_(0, flat_indices, partial_volume[is_valid], "amax")
        excess.scatter_reduce_(0, flat_indices, signal[is_valid], "amax")
    return lumen_fraction.view(grid.shape), excess.view(grid.shape)
