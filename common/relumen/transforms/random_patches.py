"""Patches of a real scan in random orientations and at random voxel sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from relumen.transforms.batch_random import Range
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.filters import apply_axis_matrices, compute_lanczos_matrix
from relumen.transforms.symmetry import Symmetry

MAX_THIN_SLICE_MM = 1.9
_LANCZOS_MARGIN_WIDTHS = 4
_ROTATION_SOURCE_SCALE = 1.5  # the cube that is rotated, relative to the patch


@dataclass(frozen=True, kw_only=True)
class PatchGeometrySampler:
    """Resamples a scan to simulate other protocols. Larger voxels also reduce its noise.

    Args:
        resampled_probability: Of a patch that is rotated, or has another voxel size.
        rotated_probability: Of rotation with linear interpolation, among resampled cubes.
        voxel_scale: The range of voxel sizes, relative to a scan with 1 mm voxels.
        thick_slice_probability: Of thick slices as acquired, among patches with new voxel sizes.
        interpolated_probability: Of thick slices that are interpolated to thin ones, likewise.
    """

    resampled_probability: float = 0.55
    rotated_probability: float = 0.25
    voxel_scale: Range = (0.75, 1.55)
    thick_slice_probability: float = 0.14
    interpolated_probability: float = 0.22

    def sample_patch(
        self,
        volumes: Tensor,
        spacing_mm: Sequence[float],
        centre: Sequence[int],
        shape: Sequence[int],
        rng: Generator,
    ) -> Tensor:
        """Cut a float32 patch from `volumes`, (channels, x, y, z), in one of 48 orientations.

        All channels are zero where the first is, and beyond the volume.
        """
        symmetry = Symmetry.sample(rng)
        source_shape = np.array(shape)[np.argsort(symmetry.order)]
        is_thin = np.array(spacing_mm) < MAX_THIN_SLICE_MM
        if rng.random() >= self.resampled_probability:
            patch = crop_patch(volumes, centre, source_shape.tolist())
        elif rng.random() < self.rotated_probability and is_thin.all() and len(set(shape)) == 1:
            patch = _sample_rotated_cube(volumes, centre, shape[0], rng)
        else:
            steps, widths = self._sample_resolution(min(spacing_mm), is_thin, rng)
            patch = _resample_patch(volumes, centre, source_shape, steps, widths)
        return symmetry.transform_volume(patch).contiguous()

    def _sample_resolution(
        self, min_spacing_mm: float, is_thin: NDArray[np.bool_], rng: Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Sample the voxel spacing and the resolution along each axis, in source voxels."""
        scale = rng.uniform(*self.voxel_scale) / min_spacing_mm**0.5
        thick_step = rng.choice([1, rng.uniform(0.3, 0.6)])
        steps = np.where(is_thin, scale * rng.uniform(0.88, 1.12, 3), thick_step)
        widths = np.maximum(steps, 1.0)
        axis = rng.integers(3)
        choice = rng.random()
        if is_thin.all() and choice < self.thick_slice_probability:
            steps[axis] = widths[axis] = rng.uniform(2, 4.5)
        elif is_thin.all() and choice > 1 - self.interpolated_probability:
            widths *= rng.uniform(1, 1.4)
            widths[axis] = rng.uniform(1.8, 4)
        return steps, widths


NATIVE_GEOMETRY = PatchGeometrySampler(resampled_probability=0.0)  # only flips and permutes axes


def crop_patch(volumes: Tensor, centre: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Cut a float32 box around `centre`, shifted into the volume along each axis where it fits."""
    slack = np.array(volumes.shape[-3:]) - shape
    corner = np.clip(np.array(centre) - np.array(shape) // 2, slack.clip(max=0), slack.clip(min=0))
    return crop_or_pad(volumes, corner.tolist(), shape).float()


def _resample_patch(
    volumes: Tensor,
    centre: Sequence[int],
    shape: NDArray[np.int64],
    steps: NDArray[np.float64],
    widths: NDArray[np.float64],
) -> Tensor:
    source_shape = np.ceil(steps * (shape - 1) + _LANCZOS_MARGIN_WIDTHS * widths).astype(int)
    matrices = []
    for size, source_size, step, width in zip(shape, source_shape, steps, widths, strict=True):
        positions = (torch.arange(size) - (size - 1) / 2) * step + (source_size - 1) / 2
        matrices.append(compute_lanczos_matrix(positions, source_size, width))
    source = _append_support(crop_patch(volumes, centre, source_shape.tolist()))
    return _apply_support(apply_axis_matrices(source, matrices))


def _sample_rotated_cube(
    volumes: Tensor, centre: Sequence[int], size: int, rng: Generator
) -> Tensor:
    source = crop_patch(volumes, centre, [int(_ROTATION_SOURCE_SCALE * size)] * 3)
    scale = rng.uniform(0.85, 1.1) / _ROTATION_SOURCE_SCALE
    matrix = Rotation.from_rotvec(rng.normal(0, 0.22, 3)).as_matrix() * scale
    affine = functional.pad(torch.from_numpy(matrix).float(), (0, 1))[None]
    grid = functional.affine_grid(affine, [1, 1, size, size, size], align_corners=False)
    rotated = functional.grid_sample(_append_support(source)[None], grid, align_corners=False)
    return _apply_support(rotated[0])


def _append_support(volumes: Tensor) -> Tensor:
    return torch.cat([volumes, (volumes[:1] != 0).float()])


def _apply_support(volumes: Tensor) -> Tensor:
    return volumes[:-1] * (volumes[-1:] > 0.5)
