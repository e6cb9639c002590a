"""Synthetic white matter lesions."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor


def insert_lesions(
    image: Tensor,
    allowed_mask: Tensor,
    count: int,
    rng: np.random.Generator,
    volume_voxels: tuple[float, float] = (4, 300),
    contrast: tuple[float, float] = (0.15, 0.7),
) -> tuple[Tensor, Tensor]:
    """Add `count` ellipsoids with random edge widths to a copy of `image`.

    Args:
        image: The volume, (x, y, z). Its zero voxels stay zero.
        allowed_mask: The voxels on which a lesion may be centred.
        count: The number of lesions.
        rng: The random generator.
        volume_voxels: The range of a lesion's volume.
        contrast: The range of a lesion's excess intensity, in the image's units.

    Returns:
        The image, and the mask of the voxels above half of a lesion's contrast.
    """
    image = image.clone()
    mask = torch.zeros_like(allowed_mask)
    candidate_indices = np.flatnonzero(allowed_mask.numpy())
    for flat_index in rng.choice(candidate_indices, count) if len(candidate_indices) else []:
        centre = np.unravel_index(flat_index, image.shape) + rng.uniform(-0.5, 0.5, 3)
        radius = (np.exp(rng.uniform(*np.log(volume_voxels))) * 3 / (4 * np.pi)) ** (1 / 3)
        log_scales = rng.normal(0, 0.25, 3)
        to_sphere = Rotation.random(rng=rng).as_matrix() * np.exp(log_scales - log_scales.mean())
        half_width = 2 * radius + 3
        roi = tuple(
            slice(max(0, int(coordinate - half_width)), min(size, int(coordinate + half_width) + 1))
            for coordinate, size in zip(centre, image.shape, strict=True)
        )
        offsets = np.moveaxis(np.mgrid[roi], 0, -1) - centre
        depth = torch.from_numpy(radius - np.linalg.norm(offsets @ to_sphere, axis=-1)).float()
        profile = torch.sigmoid(depth / rng.uniform(0.05, 0.55))
        image[roi] += rng.uniform(*contrast) * profile * (image[roi] != 0)
        mask[roi] |= depth > 0
    return image, mask
