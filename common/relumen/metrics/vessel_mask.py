"""Bright vessels in an angiogram, by ITK's Hessian vesselness."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

MIN_SLICE_COUNT = 4  # ITK's recursive Gaussian needs this size along each axis
_MAX_DIAMETER_MM = 8.0
_MIN_RELATIVE_RESPONSE = 0.1  # a thin tube's minimum vesselness, relative to its contrast
_MIN_COMPONENT_VOXELS = 8


def compute_vesselness(
    image: NDArray[np.floating], spacing_mm: Sequence[float]
) -> NDArray[np.float32]:
    """Compute the multi-scale Hessian vesselness of bright tubes, in the unit of `image`.

    Wider tubes are detected on downsampled grids, at a fraction of the cost of a wider filter.
    A slab of fewer than `MIN_SLICE_COUNT` slices is filtered in 2D, slice by slice.
    """
    import SimpleITK

    if image.ndim == 3 and min(image.shape) < MIN_SLICE_COUNT:
        axis = int(np.argmin(image.shape))
        pixel_mm = np.delete(spacing_mm, axis).tolist()
        planes = np.moveaxis(image, axis, 0)
        return np.stack([compute_vesselness(plane, pixel_mm) for plane in planes], axis)

    full_image = scaled_image = SimpleITK.GetImageFromArray(np.asarray(image, np.float32).T)
    full_image.SetSpacing(list(map(float, spacing_mm)))
    max_response = np.zeros(image.shape, np.float32)
    sigma_mm = min(spacing_mm)
    max_sigma_mm = max(_MAX_DIAMETER_MM / 3, min(spacing_mm))
    while sigma_mm <= max_sigma_mm and min(scaled_image.GetSize()) >= MIN_SLICE_COUNT:
        smoothed = SimpleITK.SmoothingRecursiveGaussian(scaled_image, sigma_mm)
        response = (
            SimpleITK.ObjectnessMeasure(smoothed, gamma=1e-12, scaleObjectnessMeasure=True)
            * sigma_mm**2
        )
        if scaled_image is not full_image:
            response = SimpleITK.Resample(response, full_image, useNearestNeighborExtrapolator=True)
        np.maximum(max_response, SimpleITK.GetArrayViewFromImage(response).T, out=max_response)
        scaled_image = SimpleITK.BinShrink(scaled_image, [2] * image.ndim)
        sigma_mm = 2 * sigma_mm
    return max_response


def segment_vessels(
    image: NDArray[np.floating], spacing_mm: Sequence[float], contrast: float
) -> NDArray[np.bool_]:
    """Segment tubes at least `contrast` brighter than their surroundings, at half maximum."""
    window = [2 * round(_MAX_DIAMETER_MM / voxel_mm / 2) + 1 for voxel_mm in spacing_mm]
    top_hat = image - ndimage.grey_opening(ndimage.uniform_filter(image, 3), window)
    is_bright = top_hat > np.maximum(ndimage.maximum_filter(top_hat, 3), contrast) / 2
    is_tubular = ndimage.maximum_filter(
        compute_vesselness(image, spacing_mm) > _MIN_RELATIVE_RESPONSE * contrast, 5
    )
    labels, _ = ndimage.label(is_bright & is_tubular, np.ones((3, 3, 3)))
    is_vessel = (
        np.bincount(labels[top_hat > contrast], minlength=labels.max() + 1) >= _MIN_COMPONENT_VOXELS
    )
    is_vessel[0] = False
    mask: NDArray[np.bool_] = is_vessel[labels]
    return mask
