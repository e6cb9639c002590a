"""The noise of fast magnitude scans, simulated in batches on the training device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.physics.noise import SPATIAL_AXES
from relumen.transforms.batch_random import BatchRandom, Range

_ACCELERATED_LEVEL_RATIO = 10.0  # maximum / minimum noise level of typical accelerated scans


@dataclass(frozen=True, kw_only=True)
class NoiseSimulator:
    """Adds correlated, spatially varying, single-coil or multi-coil noise.

    Attributes:
        levels: The range of the standard deviation, relative to the brain's mean.
        varying_probability: P(the noise level varies in space, as in parallel imaging).
        correlated_probability: P(a k-space filter: zero filling, apodisation or partial Fourier).
        multi_coil_probability: P(a root sum of squares, with a noise floor above the Rician one).
        signed_probability: P(a phase-corrected reconstruction, which retains negative values).
        masked_probability: P(the reference's mask is applied after the acquisition).
    """

    levels: Sequence[float] = (0.01, 0.3)
    varying_probability: float = 0.5
    correlated_probability: float = 0.42
    multi_coil_probability: float = 0.1
    signed_probability: float = 0.05
    masked_probability: float = 0.5
    max_extra_coil_power: float = 6.0
    cutoff_fraction: Range = (0.45, 1.0)
    apodisation_voxels: Range = (0.0, 0.75)

    def sample_noise_level(self, random: BatchRandom) -> Tensor:
        """Sample from all of `levels`, but mostly at the levels of accelerated scans."""
        low, high = self.levels
        accelerated_low = max(low, high / _ACCELERATED_LEVEL_RATIO)
        accelerated_level = (
            random.sample_log_uniform(accelerated_low, high, count=2).prod(1, keepdim=True).sqrt()
        )
        is_accelerated = random.sample_bernoulli(0.78)
        return torch.where(is_accelerated, accelerated_level, random.sample_log_uniform(low, high))

    def simulate(
        self, source: Tensor, target: Tensor, noise_level: Tensor, random: BatchRandom
    ) -> dict[str, Tensor]:
        """Simulate an acquisition of `source`, (batch, 1, x, y, z), at each `noise_level`.

        Returns:
            The noisy `image`; `target` at its resolution; `noise_std`; and the noise's
            `correlation` between neighbours along each axis, shaped (batch, 3).
        """
        support = source != 0
        noise_std = noise_level * self._sample_g_factor(random)
        window = self._sample_window(random)
        white_noise = math.sqrt(2) * torch.randn_like(source, dtype=torch.complex64)
        noise = _apply_window(white_noise, window) / window.square().mean(SPATIAL_AXES, True).sqrt()
        # A reference may have the scanner's resolution already.
        anatomy_window = torch.where(random.sample_bernoulli(0.5), window, 1.0)
        anatomy = _apply_window(torch.cat([source, target], 1), anatomy_window).real * support
        source, target = anatomy.split(1, 1)

        real = source + noise_std * noise.real
        extra_power = random.sample_uniform(0, self.max_extra_coil_power)
        extra_power = extra_power * random.sample_bernoulli(self.multi_coil_probability)
        extra_power = extra_power * (1 + 0.35 * torch.randn_like(source)).abs()
        image = (real.square() + noise_std.square() * (noise.imag.square() + extra_power)).sqrt()
        image = torch.where(random.sample_bernoulli(self.signed_probability), real, image)
        image = image * (support | ~random.sample_bernoulli(self.masked_probability))
        covariance = torch.fft.ifftn(window.square().expand_as(source), dim=SPATIAL_AXES).real
        lags = [covariance.roll(-1, axis)[:, 0, 0, 0, 0] for axis in SPATIAL_AXES]
        correlation = torch.stack(lags, 1) / covariance[:, :, 0, 0, 0]
        return {
            "image": image,
            "target": target,
            "noise_std": noise_std,
            "correlation": correlation,
        }

    def _sample_g_factor(self, random: BatchRandom) -> Tensor:
        low_frequency = random.sample_uniform(0, 0.35) * random.sample_field(40)
        high_frequency = random.sample_uniform(0, 0.15) * random.sample_field(9)
        log_factor = low_frequency + high_frequency * random.sample_bernoulli(0.4)
        return torch.exp(log_factor * random.sample_bernoulli(self.varying_probability))

    def _sample_window(self, random: BatchRandom) -> Tensor:
        """Sample a separable k-space filter, shaped (batch, 1, x, y, z)."""
        is_filtered = random.sample_bernoulli(self.correlated_probability)
        cutoff = random.sample_uniform(*self.cutoff_fraction)
        cutoff = torch.where(random.sample_bernoulli(0.55), cutoff, math.inf)
        blur_voxels = random.sample_uniform(*self.apodisation_voxels)
        blur_voxels = blur_voxels * random.sample_bernoulli(0.65)
        window = torch.ones_like(cutoff)
        for axis, size in enumerate(random.shape):
            frequency = 2 * torch.fft.fftfreq(size, device=random.device)  # 1 at Nyquist
            frequency = frequency.view(-1, *[1] * (2 - axis))
            is_interpolated = random.sample_bernoulli(0.06)  # from thick slices
            axis_cutoff = torch.where(is_interpolated, 0.35, cutoff)
            passband = frequency.abs() <= axis_cutoff * random.sample_uniform(0.9, 1.1)
            partial_fourier_edge = -random.sample_uniform(0.5, 0.8)
            passband &= (frequency > partial_fourier_edge) | random.sample_bernoulli(0.9)
            axis_blur = blur_voxels * random.sample_uniform(0.8, 1.2)
            response = passband * torch.exp(-0.5 * (torch.pi * frequency * axis_blur) ** 2)
            window = window * torch.where(is_filtered & random.sample_bernoulli(0.75), response, 1)
        return window


def _apply_window(volumes: Tensor, window: Tensor) -> Tensor:
    spectrum = torch.fft.fftn(volumes, dim=SPATIAL_AXES)
    filtered: Tensor = torch.fft.ifftn(spectrum * window, dim=SPATIAL_AXES)
    return filtered
