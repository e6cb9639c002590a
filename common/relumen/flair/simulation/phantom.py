"""A procedural FLAIR head, free of noise: for the demo, tests and sharp training targets."""

import numpy as np
import torch
from torch import Tensor

from relumen.flair.data.scans import Scan
from relumen.flair.simulation.lesions import insert_lesions
from relumen.transforms.filters import apply_gaussian_blur


def generate_phantom(
    shape: tuple[int, ...] = (96, 112, 96), seed: int = 0, lesion_count: int = 12
) -> Scan:
    """Generate a 1 mm head with cortex, white matter, ventricles, lesions, skull and scalp."""
    rng = np.random.default_rng(seed)

    def sample_field(sigma_voxels: float) -> Tensor:
        smooth = apply_gaussian_blur(
            torch.from_numpy(rng.standard_normal(shape, np.float32)), sigma_voxels
        )
        return smooth / smooth[tuple(slice(size // 4, size - size // 4) for size in shape)].std()

    x, y, z = torch.meshgrid([torch.linspace(-1, 1, size) for size in shape], indexing="ij")
    radius = (x**2 + y**2 + z**2).sqrt() + 0.01 * sample_field(8)
    voxels_per_radius = min(shape) / 2

    def compute_soft_mask(surface: float, distance: Tensor = radius) -> Tensor:
        return torch.sigmoid(3.5 * voxels_per_radius * (surface - distance))

    # Sulci follow the zero set of a smooth field, and close with depth.
    sulcus_distance = 4.5 * sample_field(rng.uniform(3, 4.5)).abs() + 40 * (
        0.62 - radius
    ).clamp_min(0)
    surface_distance = torch.minimum(sulcus_distance, (0.8 - radius) * voxels_per_radius + 0.5)
    csf = torch.sigmoid(3.5 * (rng.uniform(0.3, 0.9) + 0.3 * sample_field(3) - surface_distance))
    cortex = torch.sigmoid(2.5 * (rng.uniform(2.5, 3.5) - surface_distance))
    ventricle_distance = (
        (2.2 * (x.abs() - 0.13)) ** 2 + (0.6 * y) ** 2 + (1.4 * (z + y**2)) ** 2
    ).sqrt()
    csf = torch.maximum(csf, compute_soft_mask(0.19, ventricle_distance + 0.012 * sample_field(3)))

    tissue = (0.9 + 0.25 * cortex) * (1 + 0.03 * sample_field(5) + 0.015 * sample_field(1.2))
    vessels = torch.exp(-40 * (sample_field(3) ** 2 + sample_field(3) ** 2)) * torch.sigmoid(
        3 * sample_field(6) - 2
    )
    parenchyma = torch.lerp(tissue * (1 - 0.5 * vessels), torch.tensor(0.15), csf)
    scalp = (compute_soft_mask(0.96) - compute_soft_mask(0.89)) * (1 + 0.15 * sample_field(1.5))
    image = torch.lerp(0.08 * compute_soft_mask(0.9), parenchyma, compute_soft_mask(0.8)) + scalp

    brain = radius < 0.8
    image, lesion_mask = insert_lesions(image, brain & (cortex + csf < 0.1), lesion_count, rng)
    image = image * (radius < 1)
    return Scan(f"phantom{seed}", image / image[brain].mean(), brain, lesion_mask, np.eye(4))
