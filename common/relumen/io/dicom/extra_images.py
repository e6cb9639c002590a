"""Images in a series that are not part of its volume: localisers and repeated slices."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from relumen.errors import RelumenError
from relumen.io.dicom.images import DicomImage, read_image_pixels

_LOCALISER_TYPES = {"LOCALIZER", "SCOUT"}
_MIN_SLICES_PER_LOCALISER = 4
_MIN_ORIENTATION_DIFFERENCE = 0.1  # of a direction cosine
_INSTANCE_KEYS = {"SOPInstanceUID", "InstanceNumber"}
_CLOCK_KEYS = {"AcquisitionDate", "AcquisitionTime", "FrameAcquisitionDateTime"}


def remove_localisers(images: Sequence[DicomImage]) -> list[DicomImage]:
    """Remove the images that are marked as localisers, or that are few and on another grid."""
    unmarked = [image for image in images if not image.image_types & _LOCALISER_TYPES] or list(
        images
    )
    groups = _group_images(
        unmarked, lambda image: image.get_text("Rows", "Columns", "ImageOrientationPatient")
    )
    if len(groups) == 1:
        return unmarked
    main_grid = _get_grid(max(groups, key=len)[0])
    outliers = {
        image
        for group in groups
        if not (np.abs(_get_grid(group[0]) - main_grid) < _MIN_ORIENTATION_DIFFERENCE).all()
        for image in group
    }
    slices = [image for image in unmarked if image not in outliers]
    # Counted by position, since a series with frames has many images of each slice.
    outlier_count = len(_group_images(outliers, _get_location))
    slice_count = len(_group_images(slices, _get_location))
    is_volume = slice_count >= _MIN_SLICES_PER_LOCALISER * outlier_count
    return slices if is_volume and _are_single_slices(outliers) else unmarked


def remove_repeated_slices(images: Sequence[DicomImage]) -> list[DicomImage]:
    """Keep one of the images that have equal pixels and differ only in their instance numbers.

    Where a slice has more images than the others, their acquisition times may differ too.
    """
    slices = _group_images(images, _get_location)
    frame_count = min(map(len, slices))
    repeats: set[DicomImage] = set()
    for slice_images in slices:
        if len(slice_images) == 1:
            continue
        copies = _find_copies(slice_images, _INSTANCE_KEYS)
        remaining = [image for image in slice_images if image not in copies]
        if len(remaining) > frame_count:
            later_copies = _find_copies(remaining, _INSTANCE_KEYS | _CLOCK_KEYS)
            if len(remaining) - len(later_copies) == frame_count:
                copies |= later_copies
        repeats |= copies
    return [image for image in images if image not in repeats]


def _are_single_slices(images: Iterable[DicomImage]) -> bool:
    """Return whether no grid of `images` has enough slices to be a second stack."""
    grids = _group_images(images, lambda image: _get_grid(image).round(1).tobytes())
    return all(
        len(_group_images(grid, _get_location)) < _MIN_SLICES_PER_LOCALISER for grid in grids
    )


def _find_copies(images: Sequence[DicomImage], ignored_keys: set[str]) -> set[DicomImage]:
    """Return all but the first of the images with equal pixels and attributes."""
    return {
        image
        for candidates in _group_images(images, partial(_get_attributes, ignored_keys=ignored_keys))
        if len(candidates) > 1
        for copies in _group_images(candidates, _hash_pixels)
        for image in copies[1:]
    }


def _get_attributes(image: DicomImage, ignored_keys: set[str]) -> Hashable:
    return frozenset((key, image.get_text(key)) for key in image.values if key not in ignored_keys)


def _hash_pixels(image: DicomImage) -> Hashable:
    try:
        return hashlib.sha256(read_image_pixels([image])[0].tobytes()).digest()
    except RelumenError:  # reported if the series is selected
        return image


def _get_grid(image: DicomImage) -> NDArray[np.float64]:
    """Return the size and the direction cosines, which are zero if they are not stated."""
    try:
        orientation = image.get_numbers("ImageOrientationPatient", 6)
    except RelumenError:
        orientation = np.zeros(6)
    return np.array([image.values["Rows"], image.values["Columns"], *orientation])


def _get_location(image: DicomImage) -> str:
    return image.get_text("ImagePositionPatient", "ImageOrientationPatient")


def _group_images(
    images: Iterable[DicomImage], key: Callable[[DicomImage], Hashable]
) -> list[list[DicomImage]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())
