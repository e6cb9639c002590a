"""A U-Net that denoises at any noise level, with inputs that are scaled locally."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from relumen.networks.channels import compress_dynamic_range, stack_channels
from relumen.networks.two_level_net import Block
from relumen.networks.unet import LevelSize, UNetLevel
from relumen.transforms.filters import apply_gaussian_blur

DEFAULT_LEVELS = (LevelSize(48, 1, 2), LevelSize(96, 1, 1), LevelSize(96, 1, 0))
# Eight input and output channels suit tensor cores; seven outputs are used.
_IO_CHANNELS = 8
_FINEST_SIGMA_VOXELS = 0.45
_FINEST_GAIN = 2.2  # brings noise in the finest band to its amplitude in the high band
_LOW_PASS_SIGMA_VOXELS = 0.8
_LOCAL_SIGMA_VOXELS = 4.0
_REGIONAL_SIGMA_VOXELS = 10.0
_MIN_SCALE = 1e-4
_MIN_COVERAGE = 1e-4
_MIN_SIGNAL = 2e-6
_MIN_ROBUST_SIGNAL = 1e-20
_ROUNDING = 2e-4  # a relative high-pass amplitude below this counts as none
_GATE_BIAS = 4.5
_GATE_GAIN = 8.0
_NOISE_FREE_FRACTION = 0.0025  # the relative high-pass amplitude at which the gate is 0.5


class DenoiserOutput(NamedTuple):
    """The denoised image and its by-products, all shaped (batch, channels, x, y, z)."""

    image: Tensor
    log_noise_std: Tensor
    local_mean: Tensor
    local_scale: Tensor  # the input's high-pass amplitude
    noise_gate: Tensor  # 0 where the input has no noise, and 1 where it has
    features: Tensor


class BlindDenoiser(nn.Module):
    """Denoises (batch, 1, x, y, z) images whose tissue intensity is of the order of 1.

    Inputs are divided by a local high-pass amplitude, so the result scales with the image and no
    global intensity is used. Voxels that are exactly zero count as masked, and stay zero. Regions
    without noise are left unchanged.
    """

    def __init__(self, channels: int = 16, levels: Sequence[LevelSize] = DEFAULT_LEVELS) -> None:
        super().__init__()
        self.stem = nn.Conv3d(_IO_CHANNELS, channels, 3, padding=1)
        self.noise_stem = nn.Conv3d(2, channels, 1, bias=False)
        self.encoder = Block(channels)
        self.context = UNetLevel(channels, levels)
        self.decoder = Block(channels)
        self.head = nn.Conv3d(channels, _IO_CHANNELS, 1)
        for parameter in (*self.head.parameters(), self.noise_stem.weight):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> DenoiserOutput:
        support = (image != 0).float()
        coverage = apply_gaussian_blur(support, _LOCAL_SIGMA_VOXELS).clamp_min(_MIN_COVERAGE)
        local_mean = apply_gaussian_blur(image, _LOCAL_SIGMA_VOXELS) / coverage * support
        low_pass = blur_within_mask(image, support, _LOW_PASS_SIGMA_VOXELS)
        high_band = image - low_pass
        mid_band = low_pass - local_mean
        scale = (
            1.5 * apply_gaussian_blur(high_band.abs(), _LOCAL_SIGMA_VOXELS) / coverage + _MIN_SCALE
        )
        # The gains bring each channel to about unit variance.
        inputs = [
            4 * compress_dynamic_range(high_band / (4 * scale)),
            2 * compress_dynamic_range(mid_band / (4 * scale)),
            torch.tanh(mid_band / scale),
            2 * compress_dynamic_range((image - local_mean) / (6 * scale)),
            0.5 * torch.log1p(local_mean.abs() / scale),
            torch.exp((-0.5 * image / scale).clamp(-20, 1)) * support,  # near the noise floor
            0.5 * (scale / apply_gaussian_blur(scale, _REGIONAL_SIGMA_VOXELS)).log() * support,
            support,
        ]
        # The narrower filter confines an edge's response to the voxels that touch it.
        finest_band = image - blur_within_mask(image, support, _FINEST_SIGMA_VOXELS)
        robust_scale = _FINEST_GAIN * _compute_robust_mean(
            finest_band.abs() - _ROUNDING * low_pass.abs(), coverage
        )
        robust_signal = _compute_robust_mean(image.abs() - _MIN_SIGNAL, coverage)
        noise_fraction = robust_scale / (robust_signal + _MIN_ROBUST_SIGNAL)
        noise_gate = 1 - 1 / (1 + (noise_fraction.clamp_max(1) / _NOISE_FREE_FRACTION) ** 2)
        noise_inputs = [
            0.5 * noise_fraction.clamp(_MIN_SCALE, 10).log() + 1,
            6 * (robust_scale / scale).clamp_max(1).sqrt().sqrt() - 4.5,
        ]
        features = self.stem(stack_channels(inputs)) + self.noise_stem(stack_channels(noise_inputs))
        features = self.decoder(self.context(self.encoder(features)))
        outputs = self.head(features)
        residual, high_gate, mid_gate, mean_gate, log_noise_ratio, octave_gate, noise_logit = (
            outputs[:, index : index + 1].float() for index in range(7)
        )
        # Anatomy at a low resolution resembles noise, so the network's outputs also scale the gate.
        evidence = blur_within_mask(
            (log_noise_ratio + noise_logit) * support, support, _LOCAL_SIGMA_VOXELS
        )
        noise_gate = noise_gate * torch.sigmoid(_GATE_BIAS + _GATE_GAIN * evidence)
        octave_band = low_pass - blur_within_mask(image, support, 2 * _LOW_PASS_SIGMA_VOXELS)
        correction = (
            scale * residual
            - (0.7 + 0.3 * high_gate) * high_band
            - 0.3 * octave_gate * octave_band
            - 0.1 * mid_gate * mid_band
            - 0.3 * mean_gate * local_mean / (1 + (local_mean / (4 * scale)) ** 2)
        )
        denoised = image + correction * noise_gate * support
        log_noise_std = scale.log() + log_noise_ratio
        return DenoiserOutput(denoised, log_noise_std, local_mean, scale, noise_gate, features)


def blur_within_mask(image: Tensor, mask: Tensor, sigma_voxels: float) -> Tensor:
    """Compute Gaussian means of the voxels in `mask`, for an `image` that is zero outside it."""
    coverage = apply_gaussian_blur(mask, sigma_voxels).clamp_min(_MIN_COVERAGE)
    return apply_gaussian_blur(image, sigma_voxels) / coverage * mask


def _compute_robust_mean(values: Tensor, coverage: Tensor) -> Tensor:
    """Compute local power means of order 1/8, which follow most voxels and so ignore edges."""
    roots = values.relu().sqrt().sqrt().sqrt()
    return (apply_gaussian_blur(roots, _LOCAL_SIGMA_VOXELS) / coverage).square().square().square()
