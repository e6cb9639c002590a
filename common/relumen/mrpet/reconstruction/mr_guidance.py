"""The MR guidance channels of the PET network."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from relumen.data.volume import get_spacing_mm
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.transforms.grid import Grid

MAX_GUIDANCE_INTENSITY = 1.6  # relative to tissue; arteries and fat do not predict uptake


def compute_mr_guidance(
    mra: MetaTensor, shape: Sequence[int], affine: NDArray[np.float64]
) -> Tensor:
    """Resample `mra` to the PET grid that `shape` and `affine` define.

    Returns:
        (2, x, y, z): the mean MR intensity relative to tissue, and the MR's coverage mask.
    """
    voxels = mra.as_tensor() / estimate_mr_tissue_intensity(mra.as_tensor())
    voxels = voxels.clamp(0, MAX_GUIDANCE_INTENSITY)
    kernel_mm = 0.8 * affines.voxel_sizes(affine).min()
    kernel_shape = np.round(kernel_mm / np.array(get_spacing_mm(mra)))
    kernel_shape = np.clip(kernel_shape, 1, mra.shape).astype(int)
    pooled = functional.avg_pool3d(voxels[None], kernel_shape.tolist())[0]
    pooled_to_mr = affines.from_matvec(np.diag(1.0 * kernel_shape), (kernel_shape - 1) / 2)
    pooled_affine = torch.from_numpy(mra.affine.numpy() @ pooled_to_mr)
    grid = Grid(tuple(shape), affine)
    intensity, coverage_mask = (
        grid.resample(MetaTensor(volume, affine=pooled_affine), boundary_mode="constant")
        for volume in (pooled, torch.ones_like(pooled))
    )
    return torch.stack([intensity, coverage_mask])
