"""Training pairs made from noisy scans alone, by adding and subtracting noise like their own."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.errors import RelumenError
from relumen.flair.data.noise_measurement import MAX_LAG_VOXELS, compute_spectrum
from relumen.physics.noise import SPATIAL_AXES
from relumen.transforms.batch_random import use_seed
from relumen.transforms.filters import apply_gaussian_blur

_POWER_SIGMA_VOXELS = 1.0


@dataclass(frozen=True)
class RecorruptionSimulator:
    """Turns each patch y of `NoisyPatchDataset` into two inputs y ± az with targets y ∓ z / a.

    z has the covariance of the noise in y, so the noise of an input is uncorrelated with that of
    its target, at every lag (recorrupted-to-recorrupted). The two signs cancel the gradient's noise
    of order 1 / a, which permits a small a, and so inputs with nearly the scans' noise level.

    Attributes:
        noise_ratio: a, the standard deviation of the added noise relative to the scan's.
    """

    noise_ratio: float = 0.25

    def __post_init__(self) -> None:
        if not self.noise_ratio > 0:
            raise RelumenError(f"noise_ratio must be > 0, got {self.noise_ratio}")

    @torch.no_grad()
    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Simulate the batch that its first `seed` determines, with twice the number of samples.

        Returns:
            `image`, `target`, `noise_std`, `loss_mask`, and `target_variance`: the part of the
            target's squared error that no network can remove.
        """
        scan = batch["scan"]
        noise_std = batch["noise_std"]
        power = apply_gaussian_blur(scan.square(), _POWER_SIGMA_VOXELS)
        snr = (power / noise_std.square() - 2).relu().sqrt()
        variance = noise_std.square() * compute_rician_variance(snr) * (scan != 0)
        with use_seed(int(batch["seed"][0]), scan.device):
            noise = variance.sqrt() * sample_correlated_noise(batch["correlation"], scan.shape)
        signed_noise = torch.cat([noise, -noise])
        scan, noise_std, variance, loss_mask = (
            torch.cat([values, values])
            for values in (scan, noise_std, variance, batch["loss_mask"])
        )
        return {
            # Negative voxels would mark a magnitude image as phase-corrected.
            "image": (scan + self.noise_ratio * signed_noise).copysign(scan),
            "target": scan - signed_noise / self.noise_ratio,
            "noise_std": noise_std,
            "target_variance": variance + (signed_noise / self.noise_ratio).square(),
            "loss_mask": loss_mask,
        }


def sample_correlated_noise(correlation: Tensor, shape: torch.Size) -> Tensor:
    """Sample Gaussian noise of unit variance, with each sample's `MeasuredNoise.correlation`."""
    # The padding keeps the periodic field from correlating opposite faces.
    padded_shape = [max(size, MAX_LAG_VOXELS + 1) + MAX_LAG_VOXELS for size in shape[-3:]]
    white_noise = torch.randn(*shape[:-3], *padded_shape, device=correlation.device)
    amplitude = compute_spectrum(correlation, padded_shape).relu().sqrt()
    spectrum = torch.fft.rfftn(white_noise, dim=SPATIAL_AXES) * amplitude
    noise: Tensor = torch.fft.irfftn(spectrum, padded_shape, dim=SPATIAL_AXES)
    return noise[..., : shape[-3], : shape[-2], : shape[-1]]


def compute_rician_mean(snr: Tensor) -> Tensor:
    """Compute the mean magnitude of a signal `snr` plus complex noise, in units of its sigma."""
    quarter_power = snr.square() / 4
    laguerre = (1 + 2 * quarter_power) * torch.special.i0e(quarter_power)
    laguerre += 2 * quarter_power * torch.special.i1e(quarter_power)
    mean: Tensor = (torch.pi / 2) ** 0.5 * laguerre
    return mean


def compute_rician_variance(snr: Tensor) -> Tensor:
    """Compute the variance of that magnitude, which rises from 0.43 without signal to 1."""
    snr = snr.clamp_max(20)  # the difference loses precision at a higher SNR, where it is 1
    return 2 + snr.square() - compute_rician_mean(snr).square()
