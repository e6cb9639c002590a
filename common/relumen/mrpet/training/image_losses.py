"""Image losses and metrics. Each maps the outputs and the batch to a scalar."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from relumen.data.types import Tensors
from relumen.errors import RelumenError
from relumen.losses.perceptual import FeatureDistance
from relumen.losses.vessels import compute_soft_cldice_loss, compute_vesselness_loss
from relumen.metrics.similarity import ssim
from relumen.mrpet.models.pet_data import compute_mean_uptake
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.upsampling import upsample_linear

logger = logging.getLogger(__name__)
_ERROR_POWER_FLOOR = 1e-4  # relative to tissue; errors far below it barely change the loss
_UPSAMPLED_MARGIN_VOXELS = 4
_LESION_WEIGHT = 40.0  # squared error alone would shrink a small lesion, as it is rare
_VESSEL_WEIGHT = 4.0  # squared error alone would attenuate a faint vessel
_PEAKS = {"mr": 5.0, "pet": 2.0}  # relative to the tissue intensity
# The weight of each error in `compute_log_pixel_loss`. "fine" means twice the matrix size.
_ERROR_WEIGHTS = {"mr": 1.0, "mr_fine": 0.5, "pet": 1.0, "pet_fine": 0.5}


def get_normalised_pairs(outputs: Tensors, batch: Tensors) -> dict[str, tuple[Tensor, Tensor]]:
    """Return each modality's result and target as (batch, 1, x, y, z), with tissue at about 1."""
    pairs = {}
    if "mra" in outputs:
        pairs["mr"] = outputs["mra"].abs()[:, None], batch["mr_target"].abs()[:, None]
    if "pet" in outputs:
        mean_uptake = _compute_target_uptake(batch)
        pairs["pet"] = (
            (outputs["pet"] / mean_uptake)[:, :1],
            (batch["pet_target"] / mean_uptake)[:, :1],
        )
    return pairs


def compute_log_pixel_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Sum the logarithms of mean squared errors, which weights easy and hard scans equally."""
    losses = []
    for name, error in _compute_errors(outputs, batch).items():
        power = _compute_sample_means(error**2)
        if name == "mr":
            power = power + 0.5 * _compute_sample_means(
                torch.view_as_real(outputs["mra"] - batch["mr_target"]) ** 2
            )
            power = power + _VESSEL_WEIGHT * _compute_sample_means(
                _compute_faint_vessel_weights(batch) * error**2
            )
        if name == "pet":  # the blurred error measures regional uptake and lesion contrast
            lesion_weights = batch["spots"].repeat_interleave(len(error) // len(batch["spots"]), 0)
            power = power + _compute_sample_means(
                (1 + _LESION_WEIGHT * lesion_weights) * apply_gaussian_blur(error, 1.5) ** 2
            )
        losses.append(torch.log1p(power / _ERROR_POWER_FLOOR) * _ERROR_WEIGHTS[name])
    return _sum_losses(losses, outputs)


def compute_l1_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the paper's pixel loss, on images scaled to a peak of 1."""
    errors = _compute_errors(outputs, batch).items()
    return _sum_losses(
        [error.abs() / _PEAKS[name.split("_")[0]] for name, error in errors], outputs
    )


def compute_topology_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the clDice and vesselness losses of the samples that are angiograms."""
    if "mra" not in outputs or not batch["angiogram"].any():
        return _sum_losses([], outputs)
    image, target = (
        volume[batch["angiogram"]] for volume in get_normalised_pairs(outputs, batch)["mr"]
    )
    return compute_soft_cldice_loss(image, target) + compute_vesselness_loss(image, target)


class VggLoss:
    """The VGG distance of maximum intensity projections; zero if optional `weights` are absent."""

    def __init__(
        self, weights: str | Path | None, device: torch.device | str, required: bool = False
    ) -> None:
        advice = "set --vgg_weights to a file from `relumen fetch-vgg`"
        if not weights and required:
            raise RelumenError(f"vgg_weights: required by this preset; {advice}")
        if not weights:
            logger.warning("The VGG loss is disabled: %s.", advice)
        self.distance = FeatureDistance(weights, device) if weights else None

    def __call__(self, outputs: Tensors, batch: Tensors) -> Tensor:
        if self.distance is None:
            return _sum_losses([], outputs)
        losses = []
        for name, volumes in get_normalised_pairs(outputs, batch).items():
            for axis in (2, 3, 4):
                image, target = (volume.amax(axis) / _PEAKS[name] for volume in volumes)
                if min(image.shape[2:]) >= 8:
                    losses.append(self.distance(image, target) / 3)
        return _sum_losses(losses, outputs)


def compute_min_psnr(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the modalities' lowest PSNR, since the paper's stopping criterion applies to both."""
    psnrs = []
    for name, (image, target) in get_normalised_pairs(outputs, batch).items():
        squared_errors = _compute_sample_means(((image - target) / _PEAKS[name]) ** 2)
        psnrs.append(-10 * squared_errors.log10().mean().item())
    return torch.tensor(min(psnrs, default=0.0))


def compute_min_ssim(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the modalities' lowest SSIM."""
    pairs = get_normalised_pairs(outputs, batch).items()
    return torch.tensor(
        min(
            (ssim(image, target, target > -1, _PEAKS[name]) for name, (image, target) in pairs),
            default=0.0,
        )
    )


def _compute_errors(outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
    errors = {}
    if "mra" in outputs:
        errors["mr"] = outputs["mra"].abs() - batch["mr_target"].abs()
    if "mra_fine" in outputs:  # a patch wraps around at its faces, unlike a full volume
        inner = [slice(_UPSAMPLED_MARGIN_VOXELS, -_UPSAMPLED_MARGIN_VOXELS)] * 3
        errors["mr_fine"] = (outputs["mra_fine"] - batch["mr_fine_target"])[:, *inner]
    if "spots" in batch:  # pet_losses.py scores the batches that are simulated on the device
        errors["pet"] = (
            (outputs["pet"] - batch["pet_target"]) / _compute_target_uptake(batch)
        ).flatten(0, 1)
    if "pet_fine" in outputs:
        error = outputs["pet_fine"] - upsample_linear(batch["pet_target"])
        errors["pet_fine"] = (error / _compute_target_uptake(batch)).flatten(0, 1)
    return errors


def _compute_faint_vessel_weights(batch: Tensors) -> Tensor:
    target = batch["mr_target"].abs()
    local_mean = apply_gaussian_blur(target, 1.5)
    in_tissue = (local_mean > 0.7) & (local_mean < 1.5) & batch["angiogram"].view(-1, 1, 1, 1)
    return in_tissue * (5 * (target - local_mean - 0.15)).clamp(0, 1)


def _compute_target_uptake(batch: Tensors) -> Tensor:
    return compute_mean_uptake(batch["pet_target"])


def _compute_sample_means(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)


def create_zero_loss(outputs: Tensors) -> Tensor:
    """Create a zero that depends on `outputs`, so that it supports `backward`."""
    return 0 * next(iter(outputs.values())).abs().mean()


def _sum_losses(losses: list[Tensor], outputs: Tensors) -> Tensor:
    """Sum the means of `losses`. An empty list gives zero."""
    return sum((loss.mean() for loss in losses), create_zero_loss(outputs))
