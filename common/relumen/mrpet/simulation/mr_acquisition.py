"""Simulation of multi-coil k-space from a magnitude image."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.physics.coils import simulate_coil_maps
from relumen.physics.fourier import fft_centred, ifft_centred
from relumen.physics.noise import sample_complex_noise
from relumen.transforms.random import sample_smooth_field


def add_phase(magnitude: Tensor, rng: Generator, local_phase_gain: float = 1.0) -> Tensor:
    """Add random phase from the main field, from tissue and, most strongly, from flowing blood.

    Tissue is about 1 in `magnitude`. `local_phase_gain` scales the last two terms.
    """
    background_field, tissue_field, flow_field = (
        sample_smooth_field(magnitude.shape, width, rng) for width in (50, 7, 12)
    )
    local = 0.1 * tissue_field + 0.15 * flow_field * (magnitude - 1.2).clamp(0, 3)
    return magnitude * torch.exp(
        1j * (rng.uniform(0, 6.3) + 1.2 * background_field + local_phase_gain * local)
    )


def sample_coils(shape: tuple[int, ...], coil_count: int, rng: Generator) -> Tensor:
    """Sample the sensitivity maps of a ring of coils with random position offsets."""
    offsets = torch.from_numpy(rng.uniform(-0.15, 0.15, (3, coil_count))).float()
    return simulate_coil_maps(shape, coil_count, offsets)


def apply_motion_blur(image: Tensor, length_voxels: float, rng: Generator) -> Tensor:
    """Average `image` over a linear drift in a random direction, centred on zero displacement."""
    direction = rng.standard_normal(3) * (np.array(image.shape) > 1)
    x, y, z = (
        (torch.arange(size) - size // 2) / size * length_voxels * step
        for size, step in zip(image.shape, direction / np.linalg.norm(direction), strict=True)
    )
    return ifft_centred(
        fft_centred(image) * torch.sinc(x[:, None, None] + y[:, None] + z).to(image.device)
    )


def simulate_kspace(image: Tensor, maps: Tensor, noise_std: float, rng: Generator) -> Tensor:
    """Simulate fully sampled k-space. `noise_std` is that of each of its two components."""
    return torch.stack(
        [
            fft_centred(coil * image) + noise_std * sample_complex_noise(image.shape, rng)
            for coil in maps
        ]
    )
