"""Refinement of a denoised PET image, guided by the MR or by the sum of all frames."""

import torch
from torch import Tensor, nn

from relumen.networks.blind_denoiser import DenoiserOutput, blur_within_mask
from relumen.networks.channels import compress_dynamic_range, stack_channels
from relumen.networks.cross_attention import CrossAttention
from relumen.networks.two_level_net import Block
from relumen.networks.unet import LevelSize, UNetLevel, crop_like
from relumen.physics.hankel import shrink_hankel
from relumen.transforms.filters import apply_gaussian_blur

_LEVELS = (LevelSize(32, 1, 1), LevelSize(64, 1, 0))
_IO_CHANNELS = 8
_OUTPUT_GAIN = 0.3
_DETAIL_SIGMA_VOXELS = 3.0
_MR_FIT_SIGMA_VOXELS = 3.0
_FRAME_FIT_SIGMA_VOXELS = 1.5
_MR_CONTRAST_GAIN = 8.0
_HANKEL_SIGMA_VOXELS = 0.7
_HANKEL_THRESHOLD = 0.7
_MIN_UPTAKE = 1e-5


class PetRefiner(nn.Module):
    """One small U-Net with a stem for each guide. Volumes are (batch, 1, x, y, z).

    It reads the noisy image again, so it can test a guide against the measurement. Like the
    denoiser, it divides all PET inputs by a local amplitude.
    """

    def __init__(self, channels: int = 16, hankel: bool = True, attention: bool = True) -> None:
        super().__init__()
        self.hankel = hankel
        self.mr_stem = nn.Conv3d(_IO_CHANNELS, channels, 3, padding=1)
        self.frame_stem = nn.Conv3d(_IO_CHANNELS, channels, 3, padding=1)
        self.feature_stem = nn.Conv3d(channels, channels, 1)
        self.mr_encoder = nn.Conv3d(_IO_CHANNELS, channels, 3, stride=2, padding=1)
        self.downsample = nn.Conv3d(channels, channels, 3, stride=2, padding=1)
        self.attention = CrossAttention(channels, channels, 1, 2 * channels) if attention else None
        self.upsample = nn.ConvTranspose3d(channels, channels, 2, stride=2)
        self.encoder = Block(channels)
        self.context = UNetLevel(channels, _LEVELS)
        self.decoder = Block(channels)
        self.head = nn.Conv3d(channels, _IO_CHANNELS, 1)
        for parameter in (*self.head.parameters(), *self.upsample.parameters()):
            nn.init.zeros_(parameter)

    def refine_with_mr(
        self,
        image: Tensor,
        denoised: DenoiserOutput,
        mr: Tensor,
        coverage: Tensor,
        low_rank: Tensor | None = None,
    ) -> Tensor:
        """Refine `denoised` where `coverage` is 1, by a joint Hankel step and cross-attention.

        Args:
            image: The noisy PET.
            denoised: The blind denoiser's output for `image`.
            mr: The MR on the PET's grid, with tissue at about 1, and 0 outside `coverage`.
            coverage: 1 where the MR covers the grid, and 0 elsewhere.
            low_rank: Replaces the result of the Hankel step, which does not export.
        """
        amplitude = _compute_amplitude(denoised)
        estimate = denoised.image.detach()
        mr_detail = _MR_CONTRAST_GAIN * (mr - blur_within_mask(mr, coverage, _DETAIL_SIGMA_VOXELS))
        if low_rank is None:
            low_rank = self._compute_low_rank_image(image, denoised, amplitude, mr_detail)
        detail = _compute_detail(estimate) / amplitude
        mr_channels = [2 * (mr - coverage), mr_detail, coverage]
        guide_channels = [_fit_locally(detail, mr_detail, _MR_FIT_SIGMA_VOXELS), *mr_channels]
        inputs = _stack_inputs(image, denoised, amplitude, low_rank, detail, guide_channels)
        features = self.mr_stem(inputs) + self.feature_stem(denoised.features)
        query = self.downsample(features)
        context = self.mr_encoder(inputs)
        fused = query + context if self.attention is None else self.attention(query, context)
        features = features + crop_like(self.upsample(fused), features)
        correction = self._compute_correction(features, image, denoised, amplitude, low_rank)
        return denoised.image + coverage * correction

    def refine_frame(
        self, image: Tensor, denoised: DenoiserOutput, total: Tensor, denoised_total: Tensor
    ) -> Tensor:
        """Refine one `denoised` frame, given the sum of all frames before and after denoising."""
        amplitude = _compute_amplitude(denoised)
        estimate = denoised.image.detach()
        frame_mean, total_mean = (
            apply_gaussian_blur(volume.abs(), _DETAIL_SIGMA_VOXELS) + _MIN_UPTAKE
            for volume in (estimate, denoised_total)
        )
        fraction = frame_mean / total_mean
        prior = fraction * denoised_total
        prior_detail = _compute_detail(prior) / amplitude
        measured_detail = (image - frame_mean) / amplitude
        guide_channels = [
            prior_detail,
            _fit_locally(measured_detail, prior_detail, _FRAME_FIT_SIGMA_VOXELS),
            fraction * (total - denoised_total) / amplitude,
            0.5 * fraction.log(),
        ]
        detail = _compute_detail(estimate) / amplitude
        inputs = _stack_inputs(image, denoised, amplitude, prior, detail, guide_channels)
        features = self.frame_stem(inputs) + self.feature_stem(denoised.features)
        return denoised.image + self._compute_correction(
            features, image, denoised, amplitude, prior
        )

    def _compute_correction(
        self,
        features: Tensor,
        image: Tensor,
        denoised: DenoiserOutput,
        amplitude: Tensor,
        prior: Tensor,
    ) -> Tensor:
        outputs: Tensor = self.head(self.decoder(self.context(self.encoder(features))))
        residual, prior_gate, image_gate = (
            outputs[:, index : index + 1].float() for index in range(3)
        )
        estimate = denoised.image.detach()
        return (
            _OUTPUT_GAIN
            * denoised.noise_gate
            * (
                amplitude * residual
                + prior_gate * _apply_soft_clip(prior - estimate, amplitude)
                + _OUTPUT_GAIN * image_gate * (image - estimate)
            )
        )

    @torch.no_grad()
    def _compute_low_rank_image(
        self, image: Tensor, denoised: DenoiserOutput, amplitude: Tensor, mr_detail: Tensor
    ) -> Tensor:
        """Shrink the joint Hankel matrices of both modalities' detail (the paper's Eq. 5, 6)."""
        smoothed = apply_gaussian_blur(image, _HANKEL_SIGMA_VOXELS)
        if not self.hankel:
            return smoothed
        detail = (smoothed - denoised.local_mean) / amplitude
        # One call serves the batch, whose samples are concatenated along x.
        pairs = torch.cat([detail, mr_detail], 1).movedim(1, 0).flatten(1, 2)
        with torch.autocast(image.device.type, enabled=False):
            shrunk = shrink_hankel(pairs, _HANKEL_THRESHOLD)[0]
        return denoised.local_mean + amplitude * shrunk.reshape(image.shape)


def _compute_amplitude(denoised: DenoiserOutput) -> Tensor:
    """Compute the scale of a correction: that of the noise, limited to a fraction of the uptake."""
    scale = denoised.local_scale
    limit = 0.3 * denoised.local_mean.abs()
    return scale * (limit + 0.05 * scale) / (limit + scale)


def _compute_detail(volume: Tensor) -> Tensor:
    return volume - apply_gaussian_blur(volume, _DETAIL_SIGMA_VOXELS)


def _apply_soft_clip(difference: Tensor, amplitude: Tensor) -> Tensor:
    return 3 * amplitude * torch.tanh(difference / (3 * amplitude))


def _fit_locally(signal: Tensor, regressor: Tensor, sigma_voxels: float) -> Tensor:
    """Fit `regressor` to `signal` by ridge regression in a Gaussian window around each voxel."""
    covariance = apply_gaussian_blur(signal * regressor, sigma_voxels)
    return regressor * covariance / (apply_gaussian_blur(regressor.square(), sigma_voxels) + 0.05)


def _stack_inputs(
    image: Tensor,
    denoised: DenoiserOutput,
    amplitude: Tensor,
    prior: Tensor,
    detail: Tensor,
    guide_channels: list[Tensor],
) -> Tensor:
    estimate = denoised.image.detach()
    channels = [
        (image - estimate) / denoised.local_scale,
        2 * (prior - estimate) / amplitude,
        detail,
        (amplitude / denoised.local_scale).log(),
        *guide_channels,
    ]
    return stack_channels([compress_dynamic_range(channel) for channel in channels])
