"""The PET network of version 1 weights: a learned step, an EM step and a second learned step."""

import torch
from torch import Tensor, nn

from relumen.mrpet.models.pet_data import PetData, compute_mean_uptake
from relumen.networks.channels import compress_dynamic_range, stack_channels
from relumen.networks.cross_attention import CrossAttention
from relumen.networks.two_level_net import Block, TwoLevelNet
from relumen.physics.hankel import shrink_hankel
from relumen.transforms.filters import apply_gaussian_blur

_OUTPUT_GAIN = 0.3


class GuidedPet(nn.Module):
    """Denoises the sum of all frames, and then each frame with that result as a prior."""

    def __init__(self, channels: int = 16, hankel: bool = True, attention: bool = True) -> None:
        super().__init__()
        self.hankel = hankel
        # `first` and `second` are the learned steps, and `read` encodes the EM step between them.
        self.first = TwoLevelNet(8, channels, 2 * channels, 1)
        self.mr = nn.Sequential(
            nn.Conv3d(2, channels, 3, padding=1), nn.ReLU(), nn.Conv3d(channels, channels, 3, 2, 1)
        )
        self.down = nn.Conv3d(channels, channels, 3, 2, 1)
        self.attention = CrossAttention(channels, channels, 1, 2 * channels) if attention else None
        self.up = nn.ConvTranspose3d(channels, channels, 2, 2)
        self.read = nn.Conv3d(4, channels, 3, padding=1)
        self.second = nn.Sequential(Block(channels), Block(channels))
        self.heads = nn.ModuleList(nn.Conv3d(channels, 1, 1) for _ in range(2))
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self,
        data: PetData,
        summed_frame_estimate: Tensor | None = None,
        low_rank: Tensor | None = None,
    ) -> Tensor:
        """Denoise `data.image`, (batch, x, y, z).

        Args:
            data: One frame, or the sum of all frames.
            summed_frame_estimate: The denoised sum of frames; None if `data` is that sum.
            low_rank: Replaces the result of the Hankel step. It has the image's unit.
        """
        mean_uptake = compute_mean_uptake(data.image)
        image = data.image / mean_uptake
        blurred_narrow, blurred_medium, blurred_wide = (
            apply_gaussian_blur(image, sigma) for sigma in (0.7, 1.4, 3.0)
        )
        noise = apply_gaussian_blur((image - blurred_narrow).abs(), 3.0)
        if summed_frame_estimate is None:
            initial_estimate = blurred_medium
            prior_image = (
                self._compute_low_rank_image(blurred_narrow, data, noise)
                if low_rank is None
                else low_rank / mean_uptake
            )
        else:
            summed = summed_frame_estimate.detach()
            uptake_ratio = _sum_spatially(summed) / _sum_spatially(image).clamp_min(1e-30)
            summed = summed / uptake_ratio.clamp_min(1e-30)
            prior_image = summed * (blurred_wide + 0.02) / (apply_gaussian_blur(summed, 3.0) + 0.02)
            initial_estimate = prior_image
        is_summed_frame = torch.full_like(image, float(summed_frame_estimate is None))
        inputs = [
            initial_estimate,
            compress_dynamic_range(image - initial_estimate),
            blurred_narrow - initial_estimate,
            blurred_medium - blurred_wide,
            prior_image - blurred_medium,
            noise,
            data.mr_guidance,
            is_summed_frame,
        ]
        features = self.first(stack_channels([volume[:, None] for volume in inputs]))
        if summed_frame_estimate is None:
            features = features + self._fuse_mr_features(features, data)
        estimate = initial_estimate + _OUTPUT_GAIN * self.heads[0](features)[:, 0].float()

        step = estimate.detach() * data.compute_em_gain(estimate * mean_uptake)
        inputs = [
            estimate,
            compress_dynamic_range(10 * step),
            10 * apply_gaussian_blur(step, 2.0),
            data.mr_coverage_mask,
        ]
        features = self.second(
            features + self.read(stack_channels([volume[:, None] for volume in inputs]))
        )
        result: Tensor = (
            estimate + _OUTPUT_GAIN * self.heads[1](features)[:, 0].float()
        ) * mean_uptake
        return result

    def _compute_low_rank_image(self, image: Tensor, data: PetData, noise: Tensor) -> Tensor:
        if not self.hankel:
            return image
        with torch.autocast(image.device.type, enabled=False):
            pairs = zip(torch.stack([image, data.mr_guidance], 1), noise, strict=True)
            return torch.stack(
                [
                    shrink_hankel(pair, 0.5 * sample_noise.mean().item())[0]
                    for pair, sample_noise in pairs
                ]
            )

    def _fuse_mr_features(self, features: Tensor, data: PetData) -> Tensor:
        query_features = self.down(features)
        context_features = self.mr(
            stack_channels([data.mr_guidance[:, None], data.mr_coverage_mask[:, None]])
        )
        fused: Tensor = self.up(
            query_features + context_features
            if self.attention is None
            else self.attention(query_features, context_features)
        )
        return fused[tuple(map(slice, features.shape))]


def _sum_spatially(volumes: Tensor) -> Tensor:
    return volumes.sum((1, 2, 3), keepdim=True)
