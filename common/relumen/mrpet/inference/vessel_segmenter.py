"""The head, the scalp and the vessel contrast of an angiogram, for segmenting its vessels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from relumen.data.subsampling import subsample
from relumen.data.volume import get_spacing_mm
from relumen.metrics.vascular import estimate_min_contrast
from relumen.metrics.vessel_mask import segment_vessels
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.inference.intensity_offset import find_negative_zero_level, subtract_zero_level
from relumen.transforms.filters import apply_gaussian_blur

Mask = NDArray[np.bool_]
MIN_VESSEL_CONTRAST = 0.6  # of the tissue intensity
_MIN_CONTRAST_TO_NOISE = 4.0
_MIN_TISSUE_FRACTION = 0.1
_SCALP_DEPTH_MM = 14
_MAX_SCALP_SPACING_MM = 1.5
_MIN_HEAD_AREA_MM2 = 5000  # of the largest cross-section: a circle with a diameter of 80 mm
_MIN_FAT_INTENSITY = 1.3  # of the tissue intensity
_FAT_PERCENTILE = 99
_MIN_FAT_FRACTION = 0.05  # of the voxels within `_SCALP_DEPTH_MM` of the head's surface
_SUBSAMPLE_SIZE = 200_000


@dataclass(frozen=True)
class VesselSegmenter:
    """Segments the angiograms of one grid and intensity unit with the same parameters.

    Args:
        spacing_mm: The voxel size.
        contrast: The minimum intensity of a vessel above its surroundings.
        tissue_intensity: The intensity to which the scalp is clipped.
        scalp_mask: The scalp and the air around it, or None if nothing is excluded.
        background_intensity: Darker voxels are raised to it, or else tissue between bone and air
            resembles a vessel. None leaves the image as it is.
        fat_intensity: The excess over it is kept in the scalp, where it belongs to large arteries.
    """

    spacing_mm: Sequence[float]
    contrast: float
    tissue_intensity: float = 0.0
    scalp_mask: Mask | None = None
    background_intensity: float | None = None
    fat_intensity: float = np.inf

    @classmethod
    def from_angiogram(cls, angiogram: MetaTensor) -> Self:
        """Estimate the parameters from a finite 3D `angiogram`: a head, a brain or a crop."""
        spacing_mm = get_spacing_mm(angiogram)
        offset = 0.0
        if zero_level := find_negative_zero_level(angiogram):
            offset = zero_level.offset
            angiogram = subtract_zero_level(angiogram, zero_level)
        magnitude = angiogram.as_tensor()
        sample = subsample(magnitude.flatten(), _SUBSAMPLE_SIZE)
        if not (sample > 0).any():
            return cls(spacing_mm, estimate_min_contrast(magnitude.numpy()))
        tissue_intensity = estimate_mr_tissue_intensity(magnitude)
        voxels = magnitude.numpy()
        extents_mm = np.sort(np.multiply(voxels.shape, spacing_mm))
        is_crop = extents_mm[1:].prod() < _MIN_HEAD_AREA_MM2
        if is_crop:  # it has little air, and its vessels can dominate the upper quantiles
            tissue_intensity = min(tissue_intensity, sample.median().item())
        contrast = max(
            MIN_VESSEL_CONTRAST * tissue_intensity,
            estimate_min_contrast(voxels),  # the largest if the background is suppressed
            _MIN_CONTRAST_TO_NOISE * _estimate_noise_std(voxels),
        )
        scalp_mask = None if is_crop else _find_scalp(magnitude, tissue_intensity, spacing_mm)
        # If the background is suppressed, the estimated tissue intensity is that of the vessels.
        has_tissue = (sample > tissue_intensity / 2).float().mean() > _MIN_TISSUE_FRACTION
        background_intensity = offset + (tissue_intensity if has_tissue else 0)
        fat_intensity = np.inf
        if scalp_mask is not None:
            scalp_sample = sample.numpy()[subsample(scalp_mask.ravel(), _SUBSAMPLE_SIZE)]
            is_tissue = scalp_sample > tissue_intensity / 2
            fat_intensity = float(np.percentile(scalp_sample[is_tissue], _FAT_PERCENTILE))
        return cls(
            spacing_mm,
            contrast,
            offset + tissue_intensity,
            scalp_mask,
            background_intensity,
            offset + fat_intensity,
        )

    def suppress_scalp(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """Clip the scalp to the tissue intensity, since its fat is as bright as a small artery."""
        if self.scalp_mask is None:
            return voxels
        clipped = np.minimum(voxels, self.tissue_intensity) + (voxels - self.fat_intensity).clip(0)
        return np.where(self.scalp_mask, clipped, voxels)

    def segment(self, voxels: NDArray[Any]) -> Mask:
        """Return the vessel mask of the angiogram `voxels`."""
        voxels = self.suppress_scalp(voxels)
        if self.background_intensity is None:
            return segment_vessels(voxels, self.spacing_mm, self.contrast)
        voxels = np.maximum(voxels, self.background_intensity)
        return _fill_cavities(segment_vessels(voxels, self.spacing_mm, self.contrast))


def compute_head_mask(magnitude: Tensor, tissue_intensity: float, axes: Sequence[int]) -> Mask:
    """Threshold `magnitude`, and fill the holes in the planes normal to each of `axes`."""
    blurred = apply_gaussian_blur(1.0 * (magnitude > 0.25 * tissue_intensity), 2.0)
    mask: Mask = (blurred > 0.3).numpy()
    for axis in axes:
        planes = np.moveaxis(mask, axis, 0)
        mask = np.stack([ndimage.binary_fill_holes(plane) for plane in planes], axis)
    return mask


def compute_scalp_mask(head_mask: Mask, spacing_mm: Sequence[float]) -> Mask:
    """Return the voxels that are outside `head_mask`, or within 14 mm of its surface."""
    return np.asarray(ndimage.distance_transform_edt(head_mask, spacing_mm) <= _SCALP_DEPTH_MM)


def _find_scalp(
    magnitude: Tensor, tissue_intensity: float, spacing_mm: Sequence[float]
) -> Mask | None:
    """Return the scalp mask, or None for a small object or a head with no bright outer layer."""
    strides = [max(1, int(_MAX_SCALP_SPACING_MM / size_mm)) for size_mm in spacing_mm]
    subsampled = magnitude[*(slice(None, None, stride) for stride in strides)]
    subsampled_mm = np.multiply(spacing_mm, strides)
    head_mask = compute_head_mask(subsampled, tissue_intensity, axes=(0, 1, 2))
    max_area_mm2 = max(
        head_mask.sum(axes).max() * subsampled_mm.take(axes).prod()
        for axes in ((0, 1), (0, 2), (1, 2))
    )
    if head_mask.all() or max_area_mm2 < _MIN_HEAD_AREA_MM2:
        return None
    scalp_mask = compute_scalp_mask(head_mask, subsampled_mm.tolist())
    is_fat = subsampled.numpy()[scalp_mask & head_mask] > _MIN_FAT_INTENSITY * tissue_intensity
    if scalp_mask.all() or is_fat.mean() <= _MIN_FAT_FRACTION:
        return None
    for axis, (size, stride) in enumerate(zip(magnitude.shape, strides, strict=True)):
        scalp_mask = scalp_mask.take(np.arange(size) // stride, axis)
    return scalp_mask


def _fill_cavities(mask: Mask) -> Mask:
    """Fill enclosed background, around which thinning would leave a shell and no centreline."""
    labels, _ = ndimage.label(~np.pad(mask, 1))
    return np.asarray(labels[1:-1, 1:-1, 1:-1] != labels[0, 0, 0])


def _estimate_noise_std(voxels: NDArray[Any]) -> float:
    """Estimate the noise from the median absolute difference of adjacent voxels."""
    differences = subsample(np.diff(voxels.ravel()), _SUBSAMPLE_SIZE)
    return float(np.median(np.abs(differences)) / (0.6745 * np.sqrt(2))) if voxels.size > 1 else 0.0
