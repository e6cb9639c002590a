"""Wall and core errors of a high-resolution result, and the interpolation baselines."""

from collections.abc import Iterator

import torch
from scipy import ndimage
from torch import Tensor

from relumen.flow.data.regions import split_wall_and_core
from relumen.metrics.velocity import compute_velocity_errors
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.upsampling import upsample_cubic, upsample_linear

Metrics = dict[str, float]
_BASELINE_SIGMAS_VOXELS = (0.4, 0.5, 0.6, 0.75, 1.0, 1.4)


def score_frame(result: Tensor, reference: Tensor, lumen_mask: Tensor) -> dict[str, Metrics]:
    """Return metrics by region. Wall and core vNRMSE are relative to the peak reference speed."""
    result = crop_or_pad(result, (0, 0, 0), lumen_mask.shape)
    peak_speed = reference[:, lumen_mask].norm(dim=0).max().item() if lumen_mask.any() else 0.0
    regions = dict(zip(("wall", "core"), split_wall_and_core(lumen_mask), strict=True))
    metrics = {
        name: compute_velocity_errors(result[:, region], reference[:, region], peak_speed)
        for name, region in regions.items()
        if region.any() and peak_speed
    }
    if not lumen_mask.all():
        metrics["outside"] = {"mean_speed_m_s": result[:, ~lumen_mask].norm(dim=0).mean().item()}
    return metrics


def compute_dice(predicted_mask: Tensor, lumen_mask: Tensor) -> float:
    """Compute the Dice score, after cropping or padding `predicted_mask` to `lumen_mask`."""
    predicted_mask = crop_or_pad(predicted_mask, (0, 0, 0), lumen_mask.shape)
    return (
        2
        * int((predicted_mask & lumen_mask).sum())
        / max(1, int(predicted_mask.sum() + lumen_mask.sum()))
    )


def compute_interpolations(velocity: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield named, aligned trilinear and cubic interpolations, unfiltered and after each filter."""
    median = torch.from_numpy(ndimage.median_filter(velocity.numpy(), 3, axes=(1, 2, 3)))
    inputs = {"": velocity, ", median": median}
    inputs |= {
        f", Gaussian {sigma}": apply_gaussian_blur(velocity, sigma)
        for sigma in _BASELINE_SIGMAS_VOXELS
    }
    for smoothing, smoothed in inputs.items():
        yield f"trilinear{smoothing}", upsample_linear(smoothed)
        yield f"cubic{smoothing}", upsample_cubic(smoothed)
