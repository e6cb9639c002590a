"""The PET network's losses, on batches of `PetSimulator`. Each is zero on other batches."""

from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

from relumen.data.types import Tensors
from relumen.mrpet.training.image_losses import create_zero_loss
from relumen.transforms.filters import apply_gaussian_blur

LossFunction = Callable[[Tensors, Tensors], Tensor]
_SPATIAL_AXES = (-3, -2, -1)
# Errors below these fractions of the noise power and tissue power barely change the loss. With a
# lower floor, uniform organs outweigh anatomy, and the network oversmooths the brain.
_NOISE_FLOOR = 0.1
_MAX_NOISE_POWER = 0.4  # the floor stops growing at about this
_TISSUE_FLOOR = 1e-4
_MIN_LESION_SNR = 5.5
_ALLOWED_LEAKAGE = 0.01  # a penalty from zero would keep the network from using the MR at all
_WHITE_NOISE_GAIN = 44.5  # 1 / the power that a Gaussian of one voxel leaves of white noise


def _restrict_to_simulated_batches(compute_loss: LossFunction) -> LossFunction:
    @wraps(compute_loss)
    def compute_or_skip(outputs: Tensors, batch: Tensors) -> Tensor:
        if "pet_unguided" not in outputs:
            return create_zero_loss(outputs)
        return compute_loss(outputs, batch)

    return compute_or_skip


@_restrict_to_simulated_batches
def compute_content_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Average the logarithm of the ratio of each result's squared error to its input's.

    The logarithm makes clean and noisy images count equally. Voxels are weighted by inverse
    Poisson variance, so that a hot organ does not dominate.
    """
    target = batch["pet_target"]
    tissue_uptake = _compute_tissue_uptake(target)
    weights = 1 / (tissue_uptake * (apply_gaussian_blur(target, 3.0).abs() + 0.5 * tissue_uptake))
    noise_power = (weights * (batch["pet_image"] - target) ** 2).mean(_SPATIAL_AXES)
    floor = _NOISE_FLOOR * noise_power / (1 + noise_power / _MAX_NOISE_POWER) + _TISSUE_FLOOR
    log_ratios = []
    for name in ("pet_unguided", "pet", "pet_perturbed"):
        scored = tuple(map(slice, outputs[name].shape[:2]))
        error_power = (weights[scored] * (outputs[name] - target[scored]) ** 2).mean(_SPATIAL_AXES)
        ratios = (error_power + floor[scored]) / (noise_power + floor)[scored]
        log_ratios.append(ratios.log().flatten())
    return torch.cat(log_ratios).mean()


@_restrict_to_simulated_batches
def compute_noise_map_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Compute the mean absolute error of the logarithm of the noise's standard deviation."""
    target = batch["pet_target"]
    tissue_uptake = _compute_tissue_uptake(target)
    variance = (
        apply_gaussian_blur((batch["pet_image"] - target) ** 2, 2.0) + (1e-3 * tissue_uptake) ** 2
    )
    errors = (outputs["pet_log_noise_std"] - 0.5 * variance.log()).abs()
    return _compute_masked_mean(errors, target > 0.1 * tissue_uptake)


@_restrict_to_simulated_batches
def compute_lesion_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Average the relative errors of the mean and of the maximum of each detectable lesion.

    Squared error alone would shrink small lesions, since they are rare. A guided frame is also
    scored where only the sum of frames shows a lesion, which penalises copying it.
    """
    profiles = batch["lesions"][:, None]
    profiles = profiles / profiles.amax(_SPATIAL_AXES, keepdim=True).clamp_min(1e-6)
    target = batch["pet_target"]
    floor = 0.1 * _compute_tissue_uptake(target).flatten(2)
    is_detectable = _compute_lesion_snr(batch) > _MIN_LESION_SNR
    masks = {"pet_unguided": is_detectable, "pet": is_detectable.any(1, keepdim=True)}
    cores = profiles > 0.5

    def measure_lesions(images: Tensor) -> Tensor:
        means = _project(images, profiles[:, 0]) / profiles.sum(_SPATIAL_AXES).clamp_min(1e-6)
        return torch.stack([means, (images[:, :, None] * cores).flatten(3).max(3).values])

    expected = measure_lesions(target)
    losses = []
    for name, mask in masks.items():
        errors = (measure_lesions(outputs[name]) - expected).abs() / (expected.abs() + floor)
        losses.append(_compute_masked_mean(errors.clamp_max(1), mask.expand_as(errors)))
    return torch.stack(losses).mean()


@_restrict_to_simulated_batches
def compute_mr_leakage_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Average the relative change of uptake, beyond 1%, where the MR alone was changed."""
    perturbed = slice(len(batch["perturbations"]))
    mr, coverage = batch["guide"][perturbed].split(1, 1)
    regions = batch["perturbations"] * coverage
    difference = _project(outputs["pet_perturbed"] - outputs["pet"][perturbed, :1], regions)
    uptake = _project(batch["pet_target"][perturbed, :1].abs() + 0.1, regions)
    in_tissue = _project(mr, regions) > 0.5 * regions.sum(_SPATIAL_AXES)[:, None] + 1
    excess = (difference.abs() / uptake.clamp_min(1e-6) - _ALLOWED_LEAKAGE).relu()
    return _compute_masked_mean(excess, in_tissue)


def _compute_lesion_snr(batch: Tensors) -> Tensor:
    """Compute a matched filter's (batch, frames, lesions) signal-to-noise ratios."""
    noise = batch["pet_image"] - batch["pet_target"]
    variance = apply_gaussian_blur(noise**2, 2.0)
    # Noise that is correlated over many voxels averages out more slowly.
    smoothed_power = apply_gaussian_blur(noise, 1.0).square().mean(_SPATIAL_AXES)
    correlation_volume = _WHITE_NOISE_GAIN * smoothed_power / (variance.mean(_SPATIAL_AXES) + 1e-20)
    energy = batch["lesions"] ** 2
    signal = batch["lesion_uptake"] * energy.sum(_SPATIAL_AXES)[:, None]
    noise_power = _project(variance, energy) * correlation_volume.clamp_min(0.7)[..., None]
    return signal / (noise_power.sqrt() + 1e-3)


def _compute_tissue_uptake(target: Tensor) -> Tensor:
    """Compute each frame's typical uptake, which is the simulator's 1 for the sum of frames."""
    sums = target.abs().sqrt().sum(_SPATIAL_AXES, keepdim=True) + 1e-6
    return (sums / sums[:, :1]).square().clamp(1e-3, 1)


def _project(images: Tensor, regions: Tensor) -> Tensor:
    return torch.einsum("bfxyz,bkxyz->bfk", images, regions)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)
