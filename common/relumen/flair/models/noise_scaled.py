"""The shipped generator: a noise estimator, and a network that works in units of its map."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.flair.models.denoiser import DenoisedScan, Denoiser
from relumen.flair.models.local_statistics import LocalStatistics
from relumen.flair.models.noise_estimator import NoiseEstimate, NoiseEstimator
from relumen.flair.models.noise_removers import ResidualNoiseRemover, UNetNoiseRemover
from relumen.flair.models.signal_mask import compute_signal_mask
from relumen.networks.channels import stack_channels

_DETAIL_GAIN = 0.3  # anatomy makes that channel several times larger than the others
_DETAIL_LABEL_WEIGHT = 0.5
_VERSION_1_KEY = "body.blocks.0.first.weight"


class NoiseScaledDenoiser(Denoiser):
    """Estimates the noise and works in its units, so that one network serves every noise level.

    Loading a state dict switches to the `body` that it holds. `monai.bundle.load` copies only
    the keys that match, so the default must be the body of the shipped weights.
    """

    body: UNetNoiseRemover | ResidualNoiseRemover

    def __init__(self, unet: bool = False) -> None:
        super().__init__()
        self.estimator = NoiseEstimator()
        self.body = UNetNoiseRemover() if unet else ResidualNoiseRemover()
        self.register_load_state_dict_pre_hook(_match_loaded_version)

    def match_version(self, state_keys: Iterable[str]) -> None:
        """Switch to the body that a state dict with these keys was saved from."""
        is_version_1 = any(key.endswith(_VERSION_1_KEY) for key in state_keys)
        body_class = ResidualNoiseRemover if is_version_1 else UNetNoiseRemover
        if not isinstance(self.body, body_class):
            self.body = body_class().to(self.estimator.head.weight.device).train(self.training)

    def denoise_scan(
        self, image: Tensor, spacing_mm: Sequence[float], inferer: Inferer, strength: float = 1.0
    ) -> DenoisedScan:
        statistics = LocalStatistics(image)
        noise = self.estimator(statistics)
        if strength == 0:
            return DenoisedScan(image, noise.sigma)
        signal_mask = compute_signal_mask(statistics, min(strength, 1) * noise.sigma)
        roi = compute_bounding_box(signal_mask.cpu().numpy())
        assumed_noise = noise._replace(sigma=strength * noise.sigma[:, :, *roi])
        features, scale = _compute_features(statistics.crop(roi), assumed_noise)
        residual = self.body.process_scan(features, signal_mask[roi], inferer)
        denoised = torch.zeros_like(image)
        denoised[:, :, *roi] = image[:, :, *roi] + scale * residual
        return DenoisedScan(denoised * signal_mask, noise.sigma)

    def forward(self, image: Tensor) -> Tensor:
        """Denoise the air too, since an export would trace the bounding box as a constant."""
        statistics = LocalStatistics(image)
        features, scale = _compute_features(statistics, self.estimator(statistics))
        denoised: Tensor = image + scale * self.body(features)
        return denoised

    def compute_training_outputs(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        statistics = LocalStatistics(batch["image"])
        noise: NoiseEstimate = self.estimator(statistics)
        if self.training and not any(p.requires_grad for p in self.body.parameters()):
            return noise._asdict()  # the estimator trains alone, at a tenth of the cost
        # Detached, so that only the noise labels train the estimator and it stays calibrated.
        sigma, correlation, log_detail = map(Tensor.detach, noise)
        if self.training:  # a full scan gives better estimates than a patch does
            label_weight = batch["noise_label_weight"][:, None]
            correlation = correlation.lerp(batch["correlation"], label_weight)
            log_detail = log_detail.lerp(batch["log_detail"], _DETAIL_LABEL_WEIGHT)
        features, scale = _compute_features(
            statistics, NoiseEstimate(sigma, correlation, log_detail)
        )
        return {"pred": batch["image"] + scale * self.body(features), **noise._asdict()}


def _match_loaded_version(
    network: NoiseScaledDenoiser, state: Mapping[str, Tensor], *_: Any
) -> None:
    network.match_version(state)


def _compute_features(statistics: LocalStatistics, noise: NoiseEstimate) -> tuple[Tensor, Tensor]:
    """Return the input channels in units of the noise, and that unit."""
    correlations, log_details = (
        values[..., None, None, None].split(1, dim=1)
        for values in (noise.correlation, noise.log_detail)
    )
    detail, *other_channels = statistics.compute_channels(noise.sigma, knee=20)
    log_sigma = noise.sigma.log()
    channels = [
        detail.mul_(_DETAIL_GAIN),
        *other_channels,
        *(statistics.support * value for value in correlations),
        *((value - log_sigma).mul_(0.5).tanh_().mul_(statistics.support) for value in log_details),
    ]
    return stack_channels(channels), noise.sigma * statistics.support
