"""The lumen of a cycle, beyond what the network detects in one image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from relumen.flow.inference.neighbours import Mask, dilate_mask
from relumen.transforms.filters import apply_axis_matrices, apply_gaussian_blur
from relumen.transforms.upsampling import upsample_linear, upsample_nearest

MIN_CONTRAST = 1.15  # blood / tissue
MAX_DARK_BLOOD_CONTRAST = 0.8
MIN_RELATIVE_CONTRAST = 0.75  # a region / the known lumen
MIN_REGION_VOXELS = 20
MIN_VOXEL_WEIGHT = 0.5
MIN_FLOW_Z_SCORE = 5.0
MIN_FLOW_TO_TISSUE_POWER = 4.0
TISSUE_SIGMA_VOXELS = 8.0
MAX_STATIC_SPEED = 0.6  # a region's RMS speed / the noise vector's length
MAX_STATIC_Z_SCORE = 6.0
MAX_SPECK_VOXELS = 120  # of the result, like the distance
MAX_SPECK_SPEED = 4.0  # its RMS speed / the noise vector's length
MIN_SPECK_DISTANCE_VOXELS = 6  # nearer to a vessel, it may be a fragment of a thin branch


class FlowPower(NamedTuple):
    """The mean squared speed of a region's flow, without its noise."""

    value: float
    standard_error: float

    @property
    def is_significant(self) -> bool:
        return self.value > MIN_FLOW_Z_SCORE * self.standard_error


def is_dark_blood(magnitude: Tensor, lumen: Tensor) -> bool:
    """Return whether `lumen` (2x, 2y, 2z) is darker than the tissue around it in `magnitude`."""
    inside = lumen[::2, ::2, ::2].numpy()
    shell = dilate_mask(inside, 3) & ~dilate_mask(inside, 1)
    if not shell.any():
        return False
    values = magnitude.numpy()
    return bool(np.median(values[inside]) < MAX_DARK_BLOOD_CONTRAST * np.median(values[shell]))


def remove_phase_noise(lumen: Tensor, velocity: Tensor, voxel_weights: Tensor) -> Tensor:
    """Return `lumen` (2x, 2y, 2z) without the regions that lie in phase noise and have no flow.

    Args:
        lumen: The network's lumen for `velocity`.
        velocity: A combination of frames without background, shaped (3, x, y, z).
        voxel_weights: Near 0 where the velocity is rough, and near 1 elsewhere.
    """
    occupied = functional.max_pool3d(lumen[None].float(), 2)[0] > 0
    retained_mask = occupied.clone()
    for roi, region in _iterate_regions(occupied.numpy(), min_voxel_count=1):
        if voxel_weights[roi][region].mean() < MIN_VOXEL_WEIGHT:
            retained_mask[roi] &= ~region | _measure_flow(velocity[:, *roi], region).is_significant
    return lumen & upsample_nearest(retained_mask)


def find_moving_lumen(result: Tensor, velocity: Tensor) -> Tensor:
    """Return the network's lumen, without the regions whose flow is far below the noise.

    The edge of static tissue next to air resembles a slow vessel in a void.

    Args:
        result: The network's velocity and logit for `velocity`, shaped (4, 2x, 2y, 2z).
        velocity: A combination of frames without background, shaped (3, x, y, z).
    """
    lumen = result[3] > 0
    retained_mask = functional.max_pool3d(lumen[None].float(), 2)[0] > 0
    estimate = result[:, ::2, ::2, ::2]
    for roi, region in _iterate_regions(retained_mask.numpy()):
        inside = region & (estimate[3][roi] > 0)
        flow = estimate[:3, *roi][:, inside]
        if voxel_count := flow.shape[1]:
            speed, noise = _measure_speed(flow, velocity[:, *roi][:, inside])
            if speed < noise * min(MAX_STATIC_SPEED, MAX_STATIC_Z_SCORE / voxel_count**0.5):
                retained_mask[roi] &= ~region
    return lumen & upsample_nearest(retained_mask)


def remove_specks(lumen: Tensor, result: Tensor, velocity: Tensor) -> Tensor:
    """Return `lumen` without its small, isolated regions whose flow is not far above the noise.

    The network takes some tissue at the edge of a signal void for lumen. In other frames, the
    void's phase noise would then appear as flow.

    Args:
        lumen: The lumen, shaped (2x, 2y, 2z).
        result: The network's velocity and logit for `velocity`, shaped (4, 2x, 2y, 2z).
        velocity: A combination of frames without background, shaped (3, x, y, z).
    """
    # On the result's grid, since pooling would make the regions depend on flips of the axes.
    labels, _ = ndimage.label(lumen.numpy(), np.ones((3, 3, 3)))
    sizes = np.bincount(labels[labels > 0], minlength=1)
    is_vessel = sizes > MAX_SPECK_VOXELS
    if not is_vessel.any():
        return lumen
    retained = lumen.clone()
    for label, tight_roi in enumerate(ndimage.find_objects(labels), 1):
        roi = _expand_roi(tight_roi, MIN_SPECK_DISTANCE_VOXELS)
        if is_vessel[label] or is_vessel[labels[roi]].any():
            continue
        indices = np.argwhere(labels[roi] == label) + [axis.start for axis in roi]
        measured = indices[(indices % 2 == 0).all(1)].T  # those centred on input voxels
        if measured.size:
            speed, noise = _measure_speed(result[:3, *measured], velocity[:, *measured // 2])
            if speed >= MAX_SPECK_SPEED * noise:
                continue
        retained[*indices.T] = False
    return retained


def find_other_vessels(candidate: Tensor, velocity: Tensor, lumen: Tensor) -> Tensor:
    """Return the regions of `candidate` that lie beyond the wall of `lumen`, and that have flow.

    Args:
        candidate: The network's lumen for `velocity`, shaped (2x, 2y, 2z).
        velocity: A combination of frames without background, shaped (3, x, y, z).
        lumen: The lumen that is already known, shaped like `candidate`.
    """
    near_known = dilate_mask(lumen[::2, ::2, ::2].numpy())
    is_new = candidate[::2, ::2, ::2].numpy() & ~near_known
    accepted = torch.zeros(is_new.shape, dtype=torch.bool)
    for roi, region in _iterate_regions(is_new):
        if _measure_flow(velocity[:, *roi], region).is_significant:
            accepted[roi] |= region
    extent = _dilate(accepted, 1)
    return candidate & (upsample_linear(extent.float()) > 0)


def find_slow_lumen(
    magnitude: Tensor, velocity: Tensor, lumen: Tensor, min_speed_m_s: float
) -> Tensor:
    """Return the bright regions outside `lumen` that hold blood.

    No single voxel of a sac or vein may be faster than the noise, but a whole region is. Bright
    static tissue, such as fat, fails that test.

    Args:
        magnitude: The cycle's mean, shaped (x, y, z).
        velocity: A combination of frames without background, shaped (3, x, y, z).
        lumen: The lumen that is already known, shaped (2x, 2y, 2z) like the result.
        min_speed_m_s: A region that touches `lumen` and is as bright counts as a sac, unless
            `velocity` shows that it is slower than this.
    """
    smoothed = apply_gaussian_blur(magnitude, 0.6)
    known = lumen[::2, ::2, ::2]
    has_signal = smoothed > 0.2 * _compute_quantile(smoothed, 0.99)
    is_candidate = has_signal & ~_dilate(known, 1)
    addition = torch.zeros_like(lumen)
    if is_candidate.sum() < MIN_REGION_VOXELS:
        return addition
    contrast = _compute_contrast(smoothed, is_candidate)
    blood_contrast = float(contrast[known].median()) if known.any() else math.inf
    touches_known = _dilate(known, 2)
    is_bright = (contrast > MIN_CONTRAST) & has_signal
    tissue_power = _measure_flow(velocity, is_candidate & ~_dilate(is_bright, 1)).value

    for roi, region in _iterate_regions((is_bright & is_candidate).numpy()):
        region_contrast = _compute_quantile(contrast[roi][region], 0.8)
        threshold = (1 + region_contrast) / 2
        core = region & (contrast[roi] > threshold)
        power = _measure_flow(velocity[:, *roi], core)
        is_blood = False
        if power.is_significant:
            # A residual offset moves the tissue around the region too.
            shell = _dilate(core, 4) & ~_dilate(core, 2) & is_candidate[roi]
            shell_power = _measure_flow(velocity[:, *roi], shell & (contrast[roi] < threshold))
            lower_bound = shell_power.value - shell_power.standard_error
            is_blood = power.value > MIN_FLOW_TO_TISSUE_POWER * max(tissue_power, lower_bound)
            if math.isinf(shell_power.standard_error) and known.any():
                # With no tissue around it, it may be the tissue, moved by a vessel's ringing.
                is_blood &= region_contrast > MIN_RELATIVE_CONTRAST * blood_contrast
        elif (core & touches_known[roi]).any() and blood_contrast > MIN_CONTRAST:
            is_blood = abs(region_contrast - blood_contrast) < (blood_contrast - 1) / 3
            is_blood &= power.value + 2 * power.standard_error > min_speed_m_s**2
        if is_blood:
            # The dilation closes the gap to the known lumen, as at a sac's neck.
            hr_roi = tuple(slice(2 * axis.start, 2 * axis.stop) for axis in roi)
            addition[hr_roi] |= upsample_linear(contrast[roi] * _dilate(core, 2)) > threshold
    return addition & ~lumen


def _compute_contrast(magnitude: Tensor, is_candidate: Tensor) -> Tensor:
    """Return `magnitude` / the local mean of the candidates that are not bright."""
    # The first estimate is global and low, so that a wide vessel is not taken for tissue.
    tissue_intensity = torch.tensor(_compute_quantile(magnitude[is_candidate], 0.25))
    for _ in range(2):
        is_tissue = is_candidate & (magnitude < MIN_CONTRAST * tissue_intensity)
        weights = is_tissue + 1e-4 * is_candidate + 1e-12
        sums = apply_gaussian_blur(torch.stack([magnitude * weights, weights]), TISSUE_SIGMA_VOXELS)
        tissue_intensity = sums[0] / sums[1]
    return magnitude / tissue_intensity.clamp_min(1e-30)


def _dilate(mask: Tensor, radius: int) -> Tensor:
    return torch.from_numpy(dilate_mask(mask.numpy(), radius))


def _iterate_regions(
    mask: Mask, min_voxel_count: int = MIN_REGION_VOXELS
) -> Iterator[tuple[tuple[slice, ...], Tensor]]:
    """Yield each connected region, as an ROI with a margin and a mask within that ROI."""
    labels, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(labels.ravel())
    for label, tight_roi in enumerate(ndimage.find_objects(labels), 1):
        if sizes[label] >= min_voxel_count:
            roi = _expand_roi(tight_roi, 4)
            yield roi, torch.from_numpy(labels[roi] == label)


def _expand_roi(roi: tuple[slice, ...], margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis in roi)


def _measure_speed(estimate: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Return the RMS speed of `estimate` (3, voxels), and its median distance from `measured`."""
    return estimate.square().sum(0).mean().sqrt(), (measured - estimate).norm(dim=0).median()


def _measure_flow(velocity: Tensor, region: Tensor) -> FlowPower:
    """Return the mean power of the smooth velocity in `region`.

    Each voxel is multiplied by the sum of those around it. Its nearest neighbours are excluded,
    since filtering correlates their noise with the voxel's.
    """
    mask = region.float()
    values = velocity * mask
    stacked = torch.cat([values, mask[None]])
    surrounding = _sum_boxes(stacked, 3) - _sum_boxes(stacked, 1)
    pair_count = float((surrounding[-1] * mask).sum())
    if pair_count < 1:
        return FlowPower(0.0, math.inf)
    inner_product = float((surrounding[:-1] * values).sum())
    variances = values.square().sum((1, 2, 3)) / mask.sum()
    std = float((2 * pair_count * variances.square().sum()).sqrt())
    return FlowPower(inner_product / pair_count, std / pair_count)


def _sum_boxes(volume: Tensor, radius: int) -> Tensor:
    grids = [torch.arange(size) for size in volume.shape[-3:]]
    return apply_axis_matrices(volume, [((g[:, None] - g).abs() <= radius).float() for g in grids])


def _compute_quantile(values: Tensor, fraction: float) -> float:
    return float(np.quantile(values.numpy(), fraction))
