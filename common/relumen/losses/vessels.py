"""Losses on a vessel tree. Volumes are (batch, 1, x, y, z), with tissue at about 1."""

import torch
from torch import Tensor
from torch.nn import functional

from relumen.transforms.filters import apply_gaussian_blur

_VESSEL_THRESHOLD = 1.6
_THRESHOLD_WIDTH = 0.15
_EROSION_COUNT = 3
_SMOOTHING_VOXELS = 10.0
_MIN_BRIGHT_INTENSITY = 1.25
_HESSIAN_SIGMA_VOXELS = 0.8


def compute_soft_cldice_loss(image: Tensor, reference: Tensor) -> Tensor:
    """Compute 1 minus Shit et al.'s soft centreline Dice, of the voxels brighter than tissue."""
    predicted_mask, reference_mask = (
        torch.sigmoid((volume - _VESSEL_THRESHOLD) / _THRESHOLD_WIDTH)
        for volume in (image, reference)
    )

    def compute_overlap(skeleton: Tensor, mask: Tensor) -> Tensor:
        return ((skeleton * mask).flatten(1).sum(1) + _SMOOTHING_VOXELS) / (
            skeleton.flatten(1).sum(1) + _SMOOTHING_VOXELS
        )

    precision = compute_overlap(_compute_soft_skeleton(predicted_mask), reference_mask)
    recall = compute_overlap(_compute_soft_skeleton(reference_mask), predicted_mask)
    return (1 - 2 * precision * recall / (precision + recall)).mean()


def compute_vesselness_loss(image: Tensor, reference: Tensor) -> Tensor:
    """Compute the L1 error of the bright voxels' vesselness, relative to the reference's."""
    is_bright = torch.maximum(image, reference) > _MIN_BRIGHT_INTENSITY
    vesselness, reference_vesselness = (
        _compute_vesselness(volume, is_bright) for volume in (image, reference)
    )
    return (vesselness - reference_vesselness).abs().sum() / (
        reference_vesselness.sum() + _SMOOTHING_VOXELS * 0.1
    )


def _compute_vesselness(volume: Tensor, mask: Tensor) -> Tensor:
    """Compute the negated middle Hessian eigenvalue; a tube has negative curvature on two axes."""
    smoothed = apply_gaussian_blur(volume, _HESSIAN_SIGMA_VOXELS)
    gradients = [_compute_central_difference(smoothed, axis) for axis in (2, 3, 4)]
    hessian = torch.stack(
        [
            _compute_central_difference(gradient, axis)[mask]
            for gradient in gradients
            for axis in (2, 3, 4)
        ],
        1,
    )
    middle_eigenvalue: Tensor = torch.linalg.eigvalsh(hessian.view(-1, 3, 3))[:, 1]
    return middle_eigenvalue.neg().relu()


def _compute_central_difference(volume: Tensor, axis: int) -> Tensor:
    return (volume.roll(-1, axis) - volume.roll(1, axis)) / 2


def _compute_soft_skeleton(mask: Tensor) -> Tensor:
    """Compute MONAI's `soft_skel` by shifts, several times faster on a CPU than its pooling."""
    skeleton = torch.zeros_like(mask)
    for _ in range(_EROSION_COUNT):
        eroded = torch.stack([-_dilate_axis(-mask, axis) for axis in (2, 3, 4)]).amin(0)
        residual = (mask - _dilate_axis(_dilate_axis(_dilate_axis(eroded, 2), 3), 4)).relu()
        skeleton = skeleton + (residual - skeleton * residual).relu()
        mask = eroded
    return skeleton


def _dilate_axis(volume: Tensor, axis: int) -> Tensor:
    size = volume.shape[axis]
    padding = [0, 0] * (4 - axis) + [1, 1] + [0, 0] * (axis - 2)
    padded = functional.pad(volume, padding, value=-2.0)  # below any mask value or its negation
    return volume.maximum(padded.narrow(axis, 0, size)).maximum(padded.narrow(axis, 2, size))
