"""Losses and validation metrics, which map outputs and a batch to a scalar; the critic input."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from relumen.data.types import Tensors
from relumen.losses.masked import compute_masked_mean
from relumen.transforms.batch_random import add_volume_axes
from relumen.transforms.filters import apply_gaussian_blur

_ERROR_FLOOR = 0.004  # relative to range_m_s; the loss flattens for errors far below it
_OUTSIDE_WEIGHT = 0.3  # relative to the weight of a wall voxel
_CORE_WEIGHT = 0.7  # relative to the wall term
LUMEN_EXCESS_WEIGHT = 0.4  # a missed vessel costs more than a spurious one
_HALF_WEIGHT_VOXEL_COUNT = 150  # smaller regions are down-weighted


def compute_three_region_mse(outputs: Tensors, batch: Tensors) -> Tensor:
    """Sum the mean squared errors outside, at the wall and in the core (paper's Eq. 4 and 5)."""
    error = _compute_squared_error(outputs, batch)
    regions = (~_get_lumen_mask(batch), batch["wall"], batch["core"])
    return torch.stack(
        [compute_masked_mean(error, region.float()).mean() for region in regions]
    ).sum()


def compute_log_region_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Sum logarithmic wall and core errors, which weight slow and low-noise flows like the others.

    Errors outside the lumen are added to the wall term per voxel; otherwise the network would blur
    velocity across the wall.
    """
    range_m_s = add_volume_axes(batch["range_m_s"]).clamp_min(1e-9)
    error = _compute_squared_error(outputs, batch) / range_m_s**2
    wall_count = _sum_per_sample(batch["wall"])
    core_count = _sum_per_sample(batch["core"])
    wall_weights = batch["wall"] + _OUTSIDE_WEIGHT * ~_get_lumen_mask(batch)
    wall_error = _sum_per_sample(error * wall_weights) / (wall_count + _HALF_WEIGHT_VOXEL_COUNT)
    core_error = _sum_per_sample(error * batch["core"]) / core_count.clamp_min(1)
    core_loss = torch.log1p(core_error / _ERROR_FLOOR**2)
    core_loss = core_loss * core_count / (core_count + _HALF_WEIGHT_VOXEL_COUNT)
    return (torch.log1p(wall_error / _ERROR_FLOOR**2) + _CORE_WEIGHT * core_loss).mean()


def compute_lumen_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the lumen fraction's KL divergence per wall voxel, which up-weights thin vessels."""
    fraction = batch["lumen_fraction"].clamp(0, 1)
    errors = functional.binary_cross_entropy_with_logits(
        outputs["lumen_logit"], fraction, reduction="none"
    )
    entropy = torch.special.entr(fraction) + torch.special.entr(1 - fraction)
    errors = (errors - entropy) * (1 + LUMEN_EXCESS_WEIGHT * fraction)
    wall_count = _sum_per_sample(batch["wall"]) + _HALF_WEIGHT_VOXEL_COUNT
    return torch.log(0.3 + _sum_per_sample(errors) / wall_count).mean()


def compute_flow_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Penalise the relative flow error, within the lumen and over the entire patch.

    Squared errors alone attenuate low-contrast vessels, and the lumen term alone dilates them.
    """
    target = batch["target"]
    lumen_mask = _get_lumen_mask(batch)
    direction = torch.where(lumen_mask, target, apply_gaussian_blur(target, 1.0))
    direction = direction / direction.square().sum(1, keepdim=True).sqrt().clamp_min(1e-9)
    target_flow, predicted_flow = (
        (field * direction).sum(1, keepdim=True) for field in (target, outputs["pred"])
    )
    flow_errors = torch.stack(
        [
            _sum_per_sample((target_flow - predicted_flow) * lumen_mask),
            _sum_per_sample(target_flow - predicted_flow),
        ]
    )
    total_flow = _sum_per_sample(target_flow * lumen_mask).clamp_min(1e-6)
    relative_errors = flow_errors / total_flow * lumen_mask.flatten(1).any(1)
    return functional.smooth_l1_loss(
        relative_errors.clamp(-2, 2), torch.zeros_like(relative_errors), beta=0.1
    )


def compute_mean_relative_error(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the mean relative error (MRE) in the lumen, the paper's validation metric."""
    speed = batch["target"].square().sum(1, keepdim=True).sqrt()
    errors = (_compute_squared_error(outputs, batch).sqrt() / (speed + 1e-6)).tanh()
    return compute_masked_mean(errors, _get_lumen_mask(batch).float()).mean()


def compute_lumen_dice(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the mean Dice score of the predicted lumen."""
    predicted_mask = outputs["lumen_logit"] > 0
    lumen_mask = _get_lumen_mask(batch)
    intersection = _sum_per_sample(predicted_mask & lumen_mask)
    total = _sum_per_sample(predicted_mask) + _sum_per_sample(lumen_mask)
    return ((2 * intersection + 1) / (total + 1)).mean()


@dataclass(frozen=True)
class LumenCriticInput:
    """Builds the critic's real and fake inputs: centre crops that are zero outside the lumen.

    Attributes:
        side: The crop size in voxels. The name is a config key.
        scale_m_s: The unit of velocity. If None, each target's maximum absolute component.
    """

    side: int
    scale_m_s: float | None = None

    def __call__(self, outputs: Tensors, batch: Tensors) -> tuple[Tensor, Tensor]:
        start = (batch["target"].shape[-1] - self.side) // 2
        centre_crop = (slice(None),) * 2 + (slice(start, start + self.side),) * 3
        lumen_mask = _get_lumen_mask(batch)[centre_crop]
        real = batch["target"][centre_crop] * lumen_mask
        fake = outputs["pred"][centre_crop] * lumen_mask
        scale = self.scale_m_s or add_volume_axes(
            batch["target"].abs().flatten(1).amax(1).clamp_min(1e-6)
        )
        has_lumen = lumen_mask.flatten(1).any(1)
        return (real / scale)[has_lumen], (fake / scale)[has_lumen]


def _compute_squared_error(outputs: Tensors, batch: Tensors) -> Tensor:
    return (outputs["pred"] - batch["target"]).square().sum(1, keepdim=True)


def _get_lumen_mask(batch: Tensors) -> Tensor:
    return batch["wall"] | batch["core"]


def _sum_per_sample(values: Tensor) -> Tensor:
    return values.flatten(1).sum(1)
