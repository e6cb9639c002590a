"""An angiogram's maximum intensity projections, as PNG files."""

from pathlib import Path

import numpy as np
from monai.data import MetaTensor
from PIL import Image, ImageDraw, ImageFont, ImageOps

from relumen.data.volume import get_spacing_mm, reorient_to_ras

# For each RAS axis: the view along it, and the directions at the left, right, top and bottom.
_VIEWS = (("sagittal", "PASI"), ("coronal", "LRSI"), ("axial", "LRAP"))
_MIN_SIZE_PIXELS = 512
_MAX_SIZE_PIXELS = 2048
_MARGIN_PIXELS = 20
_WINDOW_PERCENTILE = 99.9


def write_projections(
    name: str, angiogram: MetaTensor, is_oriented: bool, output_directory: Path
) -> None:
    """Write `<name>_mip_<view>.png` along each axis of a 3D `angiogram`, with square pixels.

    A single slice has one projection. Unless `is_oriented`, the views are named by array axis.
    """
    volume = reorient_to_ras(angiogram) if is_oriented else angiogram
    voxels = volume.numpy()
    spacing_mm = get_spacing_mm(volume)
    projections = {
        axis: voxels.max(axis) for axis in range(3) if np.delete(voxels.shape, axis).min() > 1
    }
    if not projections:
        return
    values = np.concatenate([pixels.ravel() for pixels in projections.values()])
    black = min(0.0, float(values.min()))
    white = float(np.percentile(values, _WINDOW_PERCENTILE))
    if white <= np.median(values):  # the vessels cover less than the percentile excludes
        white = float(values.max())
    extent_mm = np.multiply(voxels.shape, spacing_mm)
    size_pixels = np.clip(extent_mm.max() / min(spacing_mm), _MIN_SIZE_PIXELS, _MAX_SIZE_PIXELS)
    sizes = np.round(size_pixels * extent_mm / extent_mm.max()).clip(1).astype(int)
    for axis, pixels in projections.items():
        grey = ((pixels - black) / ((white - black) or 1)).clip(0, 1)
        image = Image.fromarray((255 * grey.T[::-1]).round().astype(np.uint8))
        image = image.resize(np.delete(sizes, axis).tolist(), Image.Resampling.BILINEAR)
        image = ImageOps.expand(image, _MARGIN_PIXELS)
        view, directions = _VIEWS[axis]
        if is_oriented:
            _draw_directions(image, directions)
        else:
            view = f"axis{axis}"
        image.save(output_directory / f"{name}_mip_{view}.png", compress_level=1)


def _draw_directions(image: Image.Image, directions: str) -> None:
    """Draw four letters in the left, right, top and bottom margins."""
    width, height = image.size
    inset = _MARGIN_PIXELS / 2
    positions = (
        (inset, height / 2),
        (width - inset, height / 2),
        (width / 2, inset),
        (width / 2, height - inset),
    )
    font = ImageFont.load_default(0.7 * _MARGIN_PIXELS)
    for letter, position in zip(directions, positions, strict=True):
        ImageDraw.Draw(image).text(position, letter, fill=255, font=font, anchor="mm")
