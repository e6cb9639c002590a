"""The noise of magnitude MR images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SPATIAL_AXES = (-3, -2, -1)


@dataclass(frozen=True)
class KSpaceWindow:
    """A separable k-space filter along three axes, which correlates a scan's noise.

    `cutoff` is the sampled fraction of each axis, below 1 where the scanner fills with zeros.
    `blur_voxels` is the sigma of the Gaussian that models apodisation and reslicing.
    """

    cutoff: tuple[float, ...] = (1.0, 1.0, 1.0)
    blur_voxels: tuple[float, ...] = (0.0, 0.0, 0.0)

    def apply(self, image: Tensor) -> Tensor:
        """Filter the last three axes, keeping the mean. The result is complex."""
        x, y, z = self._compute_responses(image.shape)
        spectrum = torch.fft.fftn(image, dim=SPATIAL_AXES) * (x[:, None, None] * y[:, None] * z)
        filtered: Tensor = torch.fft.ifftn(spectrum, dim=SPATIAL_AXES)
        return filtered

    def compute_noise_gain(self, shape: torch.Size) -> float:
        """Compute the factor by which the filter scales the standard deviation of white noise."""
        return float(
            np.prod([gain.square().mean().sqrt() for gain in self._compute_responses(shape)])
        )

    def compute_neighbour_correlation(self, shape: torch.Size) -> Tensor:
        """Compute the correlation of filtered white noise between neighbours, along each axis."""
        covariances = [
            torch.fft.ifft(gain.square()).real for gain in self._compute_responses(shape)
        ]
        return torch.stack([lags[1] / lags[0] for lags in covariances])

    def _compute_responses(self, shape: torch.Size) -> list[Tensor]:
        frequencies = [torch.fft.fftfreq(size) for size in shape[-3:]]
        return [
            (f.abs() <= cutoff / 2) * torch.exp(-2 * (torch.pi * blur * f) ** 2)
            for f, cutoff, blur in zip(frequencies, self.cutoff, self.blur_voxels, strict=True)
        ]


def sample_complex_noise(
    shape: torch.Size, rng: np.random.Generator, window: KSpaceWindow | None = None
) -> Tensor:
    """Sample Gaussian noise whose real and imaginary components have unit standard deviation."""
    white = torch.view_as_complex(torch.from_numpy(rng.standard_normal((*shape, 2), np.float32)))
    return white if window is None else window.apply(white) / window.compute_noise_gain(shape)


def add_rician_noise(
    image: Tensor,
    sigma: Tensor | float,
    rng: np.random.Generator,
    window: KSpaceWindow | None = None,
) -> Tensor:
    """Return the magnitude of `image` plus complex noise; `sigma` is a scalar or a map."""
    noise = sample_complex_noise(image.shape, rng, window)
    return torch.hypot(image + sigma * noise.real, sigma * noise.imag)
