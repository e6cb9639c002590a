"""Siemens mosaics: the slices of a volume, tiled row by row into one square grid."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from relumen.errors import RelumenError
from relumen.io.dicom.images import DicomImage

if TYPE_CHECKING:
    from pydicom import Dataset

MOSAIC = "MOSAIC"
_MIN_NORMAL_COSINE = 0.99


def unpack_mosaic(image: DicomImage, header: "Dataset") -> list[DicomImage]:
    """Return the slices of a mosaic, or only `image` if it is no mosaic of a known layout."""
    if MOSAIC in image.image_types:
        with suppress(RelumenError):  # `ImageStack` rejects the series if it is selected
            return _split_tiles(image, _read_csa_header(header))
    return [image]


def _read_csa_header(header: "Dataset") -> dict[str, list[Any]]:
    """Return the values of the CSA image header (0029,xx10) by name."""
    from nibabel.nicom import csareader

    try:
        tags = csareader.get_csa_header(header, "image")["tags"]
    except Exception as error:  # anonymisers remove or overwrite it
        raise RelumenError("its CSA image header is missing or malformed") from error
    return {name: tag["items"] for name, tag in tags.items()}


def _split_tiles(image: DicomImage, csa_header: dict[str, list[Any]]) -> list[DicomImage]:
    slice_count = int((csa_header.get("NumberOfImagesInMosaic") or [0])[0])
    stated_normal = np.array(csa_header.get("SliceNormalVector", [])[:3], float)
    if slice_count < 1 or stated_normal.size < 3:
        raise RelumenError("its CSA image header has no mosaic layout")
    grid_size = math.ceil(math.sqrt(slice_count))
    mosaic_size = np.array([image.values["Columns"], image.values["Rows"]])
    tile_size, remainder = np.divmod(mosaic_size, grid_size)
    axes = image.get_numbers("ImageOrientationPatient", 6).reshape(2, 3)
    # Sagittal slices run against the cross product of the axes, so the stated sign is needed.
    cosine = np.cross(*axes) @ stated_normal
    if remainder.any() or not abs(cosine) > _MIN_NORMAL_COSINE:
        raise RelumenError("its mosaic layout contradicts its size or orientation")
    spacing_mm = image.get_number("SpacingBetweenSlices") or image.require_positive(
        "SliceThickness"
    )
    step = np.cross(*axes) * np.sign(cosine) * abs(spacing_mm)
    # The stated position is that of an image of the mosaic's size, centred on the first slice.
    margin_mm = (mosaic_size - tile_size) / 2 * image.get_numbers("PixelSpacing", 2)[::-1]
    origin = image.get_numbers("ImagePositionPatient", 3) + margin_mm @ axes
    values = {
        **image.values,
        "Columns": int(tile_size[0]),
        "Rows": int(tile_size[1]),
        "ImageType": [kind for kind in image.get_text("ImageType").split("\\") if kind != MOSAIC],
    }
    return [
        replace(
            image,
            values=values | {"ImagePositionPatient": (origin + index * step).tolist()},
            tile=divmod(index, grid_size),
        )
        for index in range(slice_count)
    ]
