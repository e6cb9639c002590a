"""A case's thumbnail for the batch index."""

import io

import numpy as np
from monai.data import MetaTensor
from PIL import Image

from relumen.data.volume import get_spacing_mm, reorient_to_ras

_SIZE_PIXELS = 128
_WINDOW_PERCENTILES = (0.5, 99.7)


def render_thumbnail(volume: MetaTensor, is_projection: bool = False) -> bytes:
    """Return a PNG of the central axial slice of `volume`, or of its axial projection.

    A single-slice `volume` is shown in its own plane. The frames of a 4D one are averaged.
    """
    if volume.ndim > 3:
        volume = MetaTensor(volume.as_tensor().float().mean(0), affine=volume.affine)
    volume = reorient_to_ras(volume)
    voxels = np.nan_to_num(volume.numpy(), posinf=0, neginf=0)
    axis = voxels.shape.index(1) if 1 in voxels.shape else 2
    pixels = voxels.max(axis) if is_projection else voxels.take(voxels.shape[axis] // 2, axis)
    black, white = np.percentile(pixels, _WINDOW_PERCENTILES)
    grey = ((pixels - black) / ((white - black) or 1)).clip(0, 1)
    extent_mm = np.multiply(pixels.shape, np.delete(get_spacing_mm(volume), axis))
    size = np.ceil(_SIZE_PIXELS * extent_mm / extent_mm.max()).astype(int).tolist()
    png = io.BytesIO()
    Image.fromarray((255 * grey.T[::-1]).round().astype(np.uint8)).resize(size).save(png, "png")
    return png.getvalue()
