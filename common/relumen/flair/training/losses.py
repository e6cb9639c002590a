"""The FLAIR losses. Each maps the outputs and a batch to a scalar."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.data.types import Tensors
from relumen.flair.training.critic_inputs import stack_planes
from relumen.losses.masked import compute_masked_mean
from relumen.physics.noise import SPATIAL_AXES
from relumen.transforms.filters import apply_gaussian_blur, downsample_gaussian

_MIN_LESION_Z_SCORE = 4.0
_LESION_BIAS_KNEE = 2.0  # in z-scores; larger biases count logarithmically
_DISPLAY_WIDTH = 1.7  # six standard deviations of a typical brain, in units of its mean


def compute_masked_mse(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the paper's content loss."""
    return compute_masked_mean(
        (outputs["pred"] - batch["target"]).square(), batch["loss_mask"]
    ).mean()


def compute_log_mse_ratio(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute log(output MSE / input MSE), which weights all noise levels equally."""
    return (
        torch.log(_compute_mse_ratios(outputs, batch) + 0.03) * _compute_mask_fraction(batch)
    ).mean()


def compute_mse_ratio(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute output MSE / input MSE in the loss mask."""
    return _compute_mse_ratios(outputs, batch).mean()


def compute_noise_map_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the errors of the estimated log noise level and of its correlation."""
    log_error = (outputs["sigma"] / batch["noise_std"]).log().abs()
    correlation_error = (outputs["correlation"] - batch["correlation"]).norm(dim=1) / 2
    errors = compute_masked_mean(log_error, batch["loss_mask"]) + correlation_error
    return torch.mean(batch["noise_label_weight"] * _compute_mask_fraction(batch) * errors)


def compute_detail_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the log error of the estimated noise-free high-frequency detail."""
    errors: Tensor = (outputs["log_detail"] - batch["log_detail"]).abs().mean(1)
    # Pairs have no noise labels, so this loss alone would degrade their noise estimate.
    is_simulated = batch["noise_label_weight"] > 0
    return (errors * is_simulated * batch["brain"].flatten(1).float().mean(1)).mean()


def compute_lesion_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the bias of lesion contrast, which MSE alone attenuates, in pooled z-scores.

    Lesions that the noise hides are skipped: penalising them would train hallucination.
    """
    lesions = batch["lesions"] / batch["noise_std"]
    errors = (outputs["pred"] - batch["target"]) / batch["noise_std"]
    z_scores = lesions.square().sum(SPATIAL_AXES).sqrt()
    is_visible = z_scores > _MIN_LESION_Z_SCORE
    biases = (lesions * errors).sum(SPATIAL_AXES) / z_scores.clamp_min(1) * is_visible
    pooled = biases.sum(1).square() / is_visible.sum(1).clamp_min(1)
    return torch.log1p(pooled / _LESION_BIAS_KNEE**2).mean()


def compute_texture_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the squared error of the local energy in two high-frequency bands.

    It ignores the exact position of detail, so unlike MSE it does not favour smoothing.
    """
    mask = batch["loss_mask"] * batch["brain"]

    def compute_band_energy(volume: Tensor) -> Tensor:
        narrow_blur = apply_gaussian_blur(volume, 0.6)
        wide_blur = apply_gaussian_blur(volume, 1.2)
        bands = torch.cat([volume - narrow_blur, narrow_blur - wide_blur], dim=1)
        # The logarithm weights homogeneous tissue, where texture is visible, above edges.
        return downsample_gaussian(torch.log1p((bands / 0.01).square()) * mask, 2.0)

    return (
        (compute_band_energy(outputs["pred"]) - compute_band_energy(batch["target"]))
        .square()
        .mean()
    )


@dataclass(frozen=True)
class PerceptualLoss:
    """A distance between result and target, on every `slice_step`-th slice of each plane."""

    distance: Callable[[Tensor, Tensor], Tensor]
    slice_step: int = 8

    def __call__(self, outputs: Tensors, batch: Tensors) -> Tensor:
        def extract_slices(patches: Tensor) -> Tensor:
            windowed = (0.5 + (patches - 1) / _DISPLAY_WIDTH).clamp(0, 1) * batch["brain"]
            return stack_planes(windowed)[:, self.slice_step // 2 :: self.slice_step]

        return self.distance(extract_slices(outputs["pred"]), extract_slices(batch["target"]))


def _compute_mse_ratios(outputs: Tensors, batch: Tensors) -> Tensor:
    output_mse, input_mse = (
        compute_masked_mean((volume - batch["target"]).square(), batch["loss_mask"])
        for volume in (outputs["pred"], batch["image"])
    )
    return output_mse / input_mse.clamp_min(1e-10)


def _compute_mask_fraction(batch: Tensors) -> Tensor:
    """Compute each patch's mean mask weight: a nearly empty patch adds only gradient noise."""
    return batch["loss_mask"].flatten(1).mean(1)
