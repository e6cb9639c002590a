"""Tissue segmentation of a real brain, and its alignment to the atlas."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from relumen.data.volume import compute_bounding_box, create_volume, get_spacing_mm
from relumen.transforms.filters import apply_gaussian_blur

_MARGIN_MM = 18


@dataclass(frozen=True)
class Anatomy:
    """A segmented brain. Each volume's affine maps to atlas coordinates in millimetres."""

    image: MetaTensor  # white matter is about 1
    grey: MetaTensor  # the volume fraction of each voxel, as is `white`
    white: MetaTensor
    height_mm: MetaTensor  # the signed distance from the brain's surface, negative inside


def align_brain_to_atlas(scan: MetaTensor, atlas: MetaTensor) -> Anatomy:
    """Segment and align a skull-stripped T1 or FLAIR of about 1 mm.

    The intensities of grey and white matter are estimated at fixed depths below the surface.
    """
    voxels = scan.numpy().clip(0)
    spacing = get_spacing_mm(scan)
    tissue = voxels > 0.1 * np.percentile(voxels[voxels > 0], 90)
    roi = compute_bounding_box(tissue)
    margin = int(_MARGIN_MM / min(spacing))
    voxels = np.pad(voxels[roi], margin)
    tissue = np.pad(tissue[roi], margin)
    brain = ndimage.binary_fill_holes(ndimage.gaussian_filter(tissue.astype("f4"), 2) > 0.45)
    outside, inside = (ndimage.distance_transform_edt(mask, spacing) for mask in (~brain, brain))
    height = ndimage.gaussian_filter((outside - inside).astype("f4"), 1.5)

    smoothed = ndimage.gaussian_filter(voxels, 0.7)
    deep_mask = (height < -18) & (height > -30)
    white_intensity = np.median(smoothed[deep_mask])
    # The bias field would be mistaken for tissue contrast.
    parenchyma_mask = (height < -2) & (smoothed > 0.6 * white_intensity)
    sums = apply_gaussian_blur(
        torch.from_numpy(np.stack([smoothed * parenchyma_mask, parenchyma_mask])), 18 / min(spacing)
    )
    smoothed /= ((sums[0] + 1e-6 * white_intensity) / (sums[1] + 1e-6)).numpy()
    smoothed /= np.median(smoothed[deep_mask])
    cortex_intensities = smoothed[(height < -3) & (height > -6)]
    # CSF is dark in both contrasts, so an upper percentile of the cortex distinguishes them.
    is_flair = np.percentile(cortex_intensities, 65) > 1
    grey_intensity = (
        max(1.08, np.percentile(cortex_intensities, 70))
        if is_flair
        else min(0.85, np.median(cortex_intensities))
    )
    tissue_fraction = ((smoothed / min(1, grey_intensity) - 0.45) / 0.35).clip(0, 1)
    grey_fraction = ((smoothed - 1) / (grey_intensity - 1)).clip(0, 1)

    to_atlas = _compute_moment_matching_affine(brain, scan.affine.numpy(), atlas)
    volumes = (
        voxels / white_intensity,
        tissue_fraction * grey_fraction,
        tissue_fraction * (1 - grey_fraction),
        height,
    )
    return Anatomy(*(create_volume(volume, to_atlas) for volume in volumes))


def _compute_moment_matching_affine(
    brain: NDArray[np.bool_], affine: NDArray[np.float64], atlas: MetaTensor
) -> NDArray[np.float64]:
    """Compute the affine that gives `brain` the centroid, pitch and covariance of the atlas."""
    brain_points = affines.apply_affine(affine, np.argwhere(brain)[::31])
    atlas_points = affines.apply_affine(atlas.affine.numpy(), np.argwhere(atlas.numpy())[::31])
    covariances = np.cov(brain_points.T), np.cov(atlas_points.T)
    brain_pitch, atlas_pitch = (np.arctan2(2 * c[1, 2], c[1, 1] - c[2, 2]) / 2 for c in covariances)
    rotation = Rotation.from_euler("x", atlas_pitch - brain_pitch).as_matrix()
    linear = (
        linalg.sqrtm(covariances[1])
        @ linalg.inv(linalg.sqrtm(rotation @ covariances[0] @ rotation.T))
        @ rotation
    )
    return np.asarray(
        affines.from_matvec(linear, atlas_points.mean(0) - linear @ brain_points.mean(0)) @ affine
    )
