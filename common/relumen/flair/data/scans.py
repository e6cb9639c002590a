"""Reference scans in memory, with their masks and, for pairs, the aligned fast scan."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.volume import create_volume, get_spacing_mm, is_same_grid, reorient_to_ras
from relumen.errors import RelumenError
from relumen.flair.data.discovery import ScanFiles
from relumen.flair.data.standardisation import standardise
from relumen.io.nifti import read_nifti
from relumen.transforms.brain_mask import compute_brain_mask
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.registration import coregister

_RESIDUAL_BLUR_MM = 2.0
_RESIDUAL_LIMIT = 0.04 * 6  # the paper's 0.04, which we read as being on a scale of (z + 3) / 6
_RESIDUAL_LIMIT_IN_MEDIANS = 1.5  # the equivalent of that limit at the paper's noise level
_MAX_CENTRE_COUNT = 50_000


@dataclass(frozen=True)
class Scan:
    """3D tensors on one grid in RAS order, scaled to a mean of 1 in the reference's brain."""

    subject: str
    reference: Tensor
    brain: Tensor
    lesions: Tensor
    affine: NDArray[np.float64]
    fast: Tensor | None = None

    def to_meta_tensor(self, voxels: Tensor) -> MetaTensor:
        return create_volume(voxels.numpy(), self.affine)

    @cached_property
    def spacing_mm(self) -> tuple[float, ...]:
        return get_spacing_mm(self.to_meta_tensor(self.reference))

    @cached_property
    def brain_voxels(self) -> NDArray[np.int64]:
        """A subsample of the brain's voxel indices, shaped (count, 3), to centre patches on."""
        indices = np.argwhere(self.brain.numpy())
        return indices[:: len(indices) // _MAX_CENTRE_COUNT + 1].copy()

    @cached_property
    def loss_mask(self) -> Tensor:
        """The brain mask, excluding voxels where a pair differs by artefacts or distortion."""
        if self.fast is None:
            return self.brain
        fast = standardise(self.fast, self.fast, self.brain)
        standard = standardise(self.reference, self.fast, self.brain)
        sigmas = [_RESIDUAL_BLUR_MM / size for size in self.spacing_mm]
        residual = apply_gaussian_blur((fast - standard).abs(), sigmas)
        # The paper's fixed limit would exclude the entire brain of a noisier pair.
        limit = max(
            _RESIDUAL_LIMIT, _RESIDUAL_LIMIT_IN_MEDIANS * residual[self.brain].median().item()
        )
        return self.brain & (residual < limit)


def load_scan(files: ScanFiles, register: bool = True) -> Scan:
    """Read a scan, or a pair on the fast scan's grid. The masks must be on that grid."""
    grid_path = files.fast or files.reference
    grid = _read_ras_volume(grid_path)
    if files.mask:
        brain = _read_mask(files.mask, grid, grid_path)
    else:
        brain = torch.from_numpy(compute_brain_mask(grid.numpy(), get_spacing_mm(grid)))
    lesions = _read_mask(files.lesions, grid, grid_path) if files.lesions else brain & False
    affine = grid.affine.numpy()
    scaled = _scale_to_unit_mean(grid, brain, files.mask or grid_path)
    if files.fast is None:
        return Scan(files.subject, scaled, brain, lesions, affine)

    standard = _read_ras_volume(files.reference)
    if register:
        try:
            standard = coregister(standard, grid, create_volume(brain.numpy(), affine))
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            raise RelumenError(f"{files.reference}: cannot be registered: {reason}") from error
    elif not is_same_grid(standard, grid):
        raise RelumenError(
            f"{files.reference}: not on the grid of {grid_path}, and register is false"
        )
    # Two series rarely have the same receiver gain, so they are scaled separately.
    reference = _scale_to_unit_mean(standard, brain, files.reference)
    return Scan(files.subject, reference, brain, lesions, affine, fast=scaled)


def _read_ras_volume(path: Path) -> MetaTensor:
    return reorient_to_ras(read_nifti(path).nan_to_num(0.0, 0.0, 0.0))  # type: ignore[arg-type]


def _read_mask(path: Path, grid: MetaTensor, grid_path: Path) -> Tensor:
    mask = _read_ras_volume(path)
    if not is_same_grid(mask, grid):
        raise RelumenError(f"{path}: not on the grid of {grid_path}")
    return mask.as_tensor() > 0.5


def _scale_to_unit_mean(volume: MetaTensor, brain: Tensor, path: Path) -> Tensor:
    mean = volume.as_tensor()[brain].mean()
    if not mean > 0:
        raise RelumenError(f"{path}: the mean intensity in the brain must be > 0, got {mean:g}")
    return volume.as_tensor() / mean
