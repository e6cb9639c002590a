"""The paper's elastic and intensity augmentations. Motion blur belongs to the simulated scan."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from relumen.transforms.random import sample_smooth_field


def apply_elastic_deformation(
    volumes: Tensor, rng: Generator, displacement_voxels: float = 1.5
) -> Tensor:
    """Warp the last three axes by a smooth random field of about `displacement_voxels`."""
    shape = volumes.shape[-3:]
    grid = functional.affine_grid(torch.eye(3, 4)[None], [1, 1, *shape], align_corners=False)
    grid += torch.stack(
        [
            sample_smooth_field(shape, 24, rng) * 2 * displacement_voxels / size
            for size in shape[::-1]
        ],
        -1,
    )
    warped = functional.grid_sample(
        volumes.reshape(1, -1, *shape), grid, padding_mode="border", align_corners=False
    )
    return warped.view(volumes.shape)


def augment_intensity(volume: Tensor, rng: Generator) -> Tensor:
    """Apply a random gamma and bias field. Tissue stays at about 1."""
    gain = torch.exp(0.15 * rng.random() * sample_smooth_field(volume.shape, 60, rng))
    return volume ** rng.uniform(0.8, 1.3) * gain
