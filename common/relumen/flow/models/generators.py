"""The default generator, the paper's generator and 4DFlowNet, each with its normalisation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from monai.networks.utils import pixelshuffle
from torch import Tensor, nn

from relumen.data.subsampling import subsample
from relumen.networks.channels import stack_channels
from relumen.networks.dense_generator import DenseGenerator
from relumen.networks.export import Exportable
from relumen.networks.flow_net import FlowNet
from relumen.networks.kernel_upsampler import KernelUpsampler
from relumen.networks.two_level_net import TwoLevelNet
from relumen.transforms.batch_random import add_volume_axes
from relumen.transforms.filters import apply_gaussian_blur

# The output gain rises linearly from 0 to 1 between these lumen probabilities.
_GATE_MIN_PROBABILITY = 0.04
_GATE_MAX_PROBABILITY = 0.2
_PAPER_SCALE_M_S = 1.2
_PAPER_MIN_LUMEN_SPEED_M_S = 0.03
_SUBVOXEL_COUNT = 8  # high-resolution voxels per low-resolution voxel
_BRIGHTNESS_SAMPLE_COUNT = 100_000
_MAX_OUTLIER_COUNT = 16
FEATURE_CHANNELS = 16
PRIOR_CHANNELS = 8
PRIOR_LOGIT = 3.0  # added to the lumen logit where the prior is 1


class LowResolutionBatch(NamedTuple):
    """A batch of frames, or of tiles of one frame. Scales refer to the entire frame.

    The field names are also keys of training batches.
    """

    velocity: Tensor  # (batch, 3, x, y, z), in m/s
    magnitude: Tensor  # (batch, 1, x, y, z), about 1 where bright; all zero if there is none
    prior: Tensor  # (batch, 8, x, y, z), per output voxel: 1 in the lumen, -1 outside, 0 unknown
    range_m_s: Tensor  # (batch,): the maximum absolute velocity component
    spacing_mm: Tensor  # (batch, 3)
    has_magnitude: Tensor  # (batch,): 0 or 1


class Generator(Exportable, ABC):
    """Base class of the networks that double the resolution of a velocity field."""

    in_channels = 3

    @abstractmethod
    def super_resolve(self, inputs: LowResolutionBatch) -> tuple[Tensor, Tensor]:
        """Return the high-resolution velocity in m/s, and the lumen logit."""

    def forward(self, velocity: Tensor) -> Tensor:
        """Map entire frames of isotropic voxels to velocity (3 channels) and lumen probability."""
        ones = velocity.new_ones(velocity.shape[0], 3)
        range_m_s = velocity.abs().flatten(1).amax(1)
        zeros = 0 * velocity[:, :1]
        prior = zeros.expand(-1, PRIOR_CHANNELS, -1, -1, -1)
        hr_velocity, logit = self.super_resolve(
            LowResolutionBatch(velocity, zeros, prior, range_m_s, ones, 0 * range_m_s)
        )
        return torch.cat([hr_velocity, logit.sigmoid()], 1)


class LumenGenerator(Generator):
    """Segments the lumen, and upsamples the confidence-weighted velocity inside it only.

    The lumen output is the logit of each high-resolution voxel's lumen fraction.
    """

    def __init__(
        self, channels: int = 32, context_channels: int = 64, blocks: int = 3, width: int = 128
    ) -> None:
        super().__init__()
        self.body = TwoLevelNet(
            FEATURE_CHANNELS + PRIOR_CHANNELS, channels, context_channels, blocks
        )
        self.body.stem[0].register_load_state_dict_pre_hook(_add_prior_weights)
        self.head = nn.Conv3d(channels, _SUBVOXEL_COUNT + 1, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.upsampler = KernelUpsampler(channels + _SUBVOXEL_COUNT, width)

    def super_resolve(self, inputs: LowResolutionBatch) -> tuple[Tensor, Tensor]:
        scale = add_volume_axes(inputs.range_m_s.clamp_min(1e-9))
        features = self.body(_compute_features(inputs.velocity / scale, inputs))
        logits, confidence_logits = self.head(features).float().split([_SUBVOXEL_COUNT, 1], 1)
        logits = 2 * logits - 2 + PRIOR_LOGIT * inputs.prior
        # Detached, or the velocity loss could drive the gate to 0, where it has no gradient.
        probabilities = logits.detach().sigmoid()
        max_probability = probabilities.amax(1)
        # Select at least one voxel, since ONNX cannot reshape an empty tensor.
        threshold = max_probability.max().clamp_max(_GATE_MIN_PROBABILITY)
        indices = (max_probability >= threshold).nonzero()
        selected_features, selected_probabilities = (
            volume.movedim(1, 4)[indices.unbind(1)].float() for volume in (features, probabilities)
        )
        inverse_rms = (selected_features.square().mean(1, True) + 1e-6).rsqrt()
        guidance = torch.cat([selected_features * inverse_rms, 2 * selected_probabilities - 1], 1)
        weighted_velocity = inputs.velocity * ((confidence_logits + 2).sigmoid() / scale)
        hr_velocity = self.upsampler(weighted_velocity, indices, guidance)
        gate_width = _GATE_MAX_PROBABILITY - _GATE_MIN_PROBABILITY
        gate = ((probabilities - _GATE_MIN_PROBABILITY) / gate_width).clamp_(0, 1).mul_(scale)
        return hr_velocity * pixelshuffle(gate, 3, 2), pixelshuffle(logits, 3, 2)


class PaperGenerator(Generator):
    """The paper's generator. Its only input is velocity, and speeds above 3 cm/s count as lumen."""

    def __init__(self, channels: int = 36) -> None:
        super().__init__()
        self.body = DenseGenerator(channels)

    def super_resolve(self, inputs: LowResolutionBatch) -> tuple[Tensor, Tensor]:
        return _denormalise_and_segment(self.body(inputs.velocity / _PAPER_SCALE_M_S))


class FlowNetGenerator(Generator):
    """The 4DFlowNet baseline. It also takes the magnitude, and scales as `PaperGenerator` does."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        self.body = FlowNet(channels)

    def super_resolve(self, inputs: LowResolutionBatch) -> tuple[Tensor, Tensor]:
        return _denormalise_and_segment(
            self.body(inputs.velocity / _PAPER_SCALE_M_S, inputs.magnitude)
        )


class TrainingModel(nn.Module):
    """Adapts a generator to the trainer's interface, which maps named inputs to named outputs."""

    def __init__(self, network: Generator) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        hr_velocity, logit = self.network.super_resolve(
            LowResolutionBatch(*(batch[name] for name in LowResolutionBatch._fields))
        )
        return {"pred": hr_velocity, "lumen_logit": logit}


def estimate_brightness_scale(magnitude: Tensor) -> Tensor:
    """Estimate the intensity of the brightest tissue, robustly against a few outliers."""
    sample = subsample(magnitude.abs().flatten(), _BRIGHTNESS_SAMPLE_COUNT)
    # Vessels may fill less than 0.2% of the volume, so the brightest values also set a minimum.
    brightest = sample.topk(min(len(sample), _MAX_OUTLIER_COUNT + 1)).values[-1]
    return sample.quantile(0.998).maximum(brightest / 4).clamp_min(1e-30)


def _add_prior_weights(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    """Migrate the first layer of version 1 weights, which has no channels for the prior."""
    key = f"{prefix}weight"
    weight = state.get(key)
    if weight is not None and weight.shape[1:2] == (FEATURE_CHANNELS,):
        state[key] = nn.functional.pad(weight, [0] * 7 + [PRIOR_CHANNELS])


def _denormalise_and_segment(scaled: Tensor) -> tuple[Tensor, Tensor]:
    hr_velocity = scaled.float() * _PAPER_SCALE_M_S
    return hr_velocity, hr_velocity.detach().square().sum(
        1, keepdim=True
    ) / _PAPER_MIN_LUMEN_SPEED_M_S**2 - 1


def _compute_features(velocity: Tensor, inputs: LowResolutionBatch) -> Tensor:
    high_pass = velocity - apply_gaussian_blur(velocity, 0.7)
    local_noise_estimate = high_pass.square().sum(1, keepdim=True).add_(1e-6).sqrt_()
    log_spacing = inputs.spacing_mm.log()
    log_anisotropy = log_spacing - log_spacing.mean(1, keepdim=True)
    has_magnitude = add_volume_axes(inputs.has_magnitude)
    return stack_channels(
        [
            *(2 * velocity).split(1, 1),
            *(10 * velocity).tanh_().split(1, 1),  # amplifies slow flow
            *(high_pass / (local_noise_estimate + 0.03)).split(1, 1),
            local_noise_estimate.log().mul_(0.5).add_(1.5),
            inputs.magnitude.clamp(0, 2) * 2 - has_magnitude,
            has_magnitude,
            torch.ones_like(has_magnitude),  # with zero padding, this marks the volume boundary
            *(add_volume_axes(2 * axis_anisotropy) for axis_anisotropy in log_anisotropy.unbind(1)),
            *inputs.prior.split(1, 1),
        ]
    )
