"""DICOM images sorted into the frames of a volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.volume import LPS_TO_RAS, create_volume
from relumen.errors import RelumenError
from relumen.io.dicom.images import DicomImage, read_image_pixels
from relumen.io.dicom.mosaic import MOSAIC
from relumen.io.dicom.series import Series
from relumen.io.nifti import MAX_VOXELS

TRIGGER_TIME_KEYWORDS = ("NominalCardiacTriggerDelayTime", "TriggerTime")
_TIME_KEYWORDS = (
    *TRIGGER_TIME_KEYWORDS,
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "FrameReferenceTime",
)
_POSITION_TOLERANCE_MM = 0.02
_SPACING_TOLERANCE = 0.05  # of the distance between slices
_GRID_TOLERANCE = 1e-3
_MIN_SLICE_COUNT = 4


@dataclass(frozen=True)
class ImageStack:
    """Images indexed by frame and slice.

    The axes run along a row, down a column and through the slices. `affine` maps them to RAS mm.
    """

    frames: Sequence[Sequence[DicomImage]]
    affine: NDArray[np.float64]

    @classmethod
    def from_series(
        cls,
        series: Series,
        images: Sequence[DicomImage] | None = None,
        sort_key: Callable[[DicomImage], tuple[float, ...]] = lambda image: (),
    ) -> "ImageStack":
        """Stack `images`, or by default the magnitude images of `series`.

        Frames are sorted by `sort_key`, and then by time.
        """
        if series.unreadable_files:
            raise series.unreadable_files[0].create_error(series.label)
        images = images or select_magnitude_images(series)
        label = series.label
        if not images:
            raise RelumenError(f"{label}: has no magnitude images")
        if any(MOSAIC in image.image_types for image in images):
            raise RelumenError(
                f"{label}: is a Siemens mosaic without a valid CSA image header (0029,1010), so "
                "its slice count and direction are unknown; export it with private attributes"
            )
        if not _have_same_grid(images):
            raise RelumenError(f"{label}: its images differ in size, spacing or orientation")
        slices = _group_by_position(images)
        _sort_frames(slices, sort_key, label)
        frames = list(zip(*slices, strict=True))
        stack = cls(frames, _compute_affine(frames[0], label))
        if not 0 < math.prod(stack.shape) <= min(MAX_VOXELS, 4 * MAX_VOXELS // len(stack.frames)):
            raise RelumenError(
                f"{label}: is not within 1 to {MAX_VOXELS:,} voxels a frame, "
                f"and {4 * MAX_VOXELS:,} in all"
            )
        return stack

    @property
    def first(self) -> DicomImage:
        return self.frames[0][0]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.first.values["Columns"], self.first.values["Rows"], len(self.frames[0])

    def read_stored_values(self, frame: int) -> NDArray[np.float32]:
        """Read a frame without rescaling, shaped (x, y, z)."""
        return np.array(read_image_pixels(self.frames[frame]), np.float32).T

    def read_values(self, frame: int) -> NDArray[np.float32]:
        """Read a frame, and apply each slice's slope and intercept."""
        rescalings = np.array(
            [image.slope_and_intercept for image in self.frames[frame]], np.float32
        )
        return np.asarray(self.read_stored_values(frame) * rescalings[:, 0] + rescalings[:, 1])

    def read_volume(self) -> MetaTensor:
        """Read the only frame as a volume, and raise if there are several."""
        if len(self.frames) > 1:
            raise RelumenError(
                f"{self.first.source}, series {self.first.series_number}: holds "
                f"{len(self.frames)} volumes"
            )
        return create_volume(self.read_values(0), self.affine)


def select_magnitude_images(series: Series) -> list[DicomImage]:
    """Return the images that are not phase, velocity, real or imaginary."""
    return [image for image in series.images if image.is_magnitude]


def is_volume(images: Sequence[DicomImage]) -> bool:
    """Return whether the images form a volume, and not a localiser, projection or single slice."""
    return (
        len(images) >= _MIN_SLICE_COUNT
        and not images[0].image_types & {"LOCALIZER", MOSAIC, "PROJECTION IMAGE", "MIP"}
        and all("ImageOrientationPatient" in image.values for image in images)
        and _have_same_grid(images)
        and len(_group_by_position(images)) >= _MIN_SLICE_COUNT
    )


def is_one_volume(images: Sequence[DicomImage]) -> bool:
    """Return whether the images form a volume with one image per slice."""
    return is_volume(images) and len(_group_by_position(images)) == len(images)


def _sort_frames(
    slices: list[list[DicomImage]],
    sort_key: Callable[[DicomImage], tuple[float, ...]],
    label: str,
) -> None:
    """Sort each slice's images in place, and raise unless they form complete, distinct frames."""
    counts = [len(slice_images) for slice_images in slices]
    if min(counts) != max(counts):
        raise RelumenError(
            f"{label}: its slices have unequal numbers of images, from {min(counts)} to "
            f"{max(counts)}; one is missing, or was acquired again with other pixels"
        )
    for slice_images in slices:
        keys = {image: (sort_key(image), _get_time_sort_key(image)) for image in slice_images}
        slice_images.sort(key=keys.__getitem__)
        if len(set(keys.values())) < len(slice_images):
            raise RelumenError(f"{label}: has several images of one slice and time, such as echoes")


def _have_same_grid(images: Sequence[DicomImage]) -> bool:
    keys = {"Rows": 1, "Columns": 1, "PixelSpacing": 2, "ImageOrientationPatient": 6}
    grids = [np.concatenate([image.get_numbers(*key) for key in keys.items()]) for image in images]
    return bool(np.ptp(grids, axis=0).max() < _GRID_TOLERANCE)


def _group_by_position(images: Sequence[DicomImage]) -> list[list[DicomImage]]:
    normal = np.cross(*images[0].get_numbers("ImageOrientationPatient", 6).reshape(2, 3))
    distances_mm = np.array([_get_position(image) @ normal for image in images])
    order = distances_mm.argsort()
    starts = np.flatnonzero(np.diff(distances_mm[order]) > _POSITION_TOLERANCE_MM) + 1
    return [[images[index] for index in group] for group in np.split(order, starts)]


def _compute_affine(slices: Sequence[DicomImage], label: str) -> NDArray[np.float64]:
    first = slices[0]
    positions = np.array([_get_position(image) for image in slices])
    axes = first.get_numbers("ImageOrientationPatient", 6).reshape(2, 3)
    step = np.cross(*axes) * (first.get_number("SliceThickness") or 1)
    if len(slices) > 1:
        step = (positions[-1] - positions[0]) / (len(slices) - 1)
    step_errors_mm = np.linalg.norm(np.diff(positions, axis=0) - step, axis=1)
    if (step_errors_mm > _SPACING_TOLERANCE * np.linalg.norm(step)).any():
        raise RelumenError(f"{label}: its slices are unevenly spaced; one may be missing")
    affine = np.eye(4)
    # PixelSpacing begins with the distance between rows, which is a step down a column.
    affine[:3] = np.c_[axes.T * first.get_numbers("PixelSpacing", 2)[::-1], step, positions[0]]
    if np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise RelumenError(
            f"{label}: its PixelSpacing, orientation and positions give a singular affine"
        )
    return LPS_TO_RAS @ affine


def _get_position(image: DicomImage) -> NDArray[np.float64]:
    return image.get_numbers("ImagePositionPatient", 3)


def _get_time_sort_key(image: DicomImage) -> tuple[float | str, ...]:
    clock_time = image.get_text("FrameAcquisitionDateTime", "AcquisitionDate", "AcquisitionTime")
    return *(image.get_number(key) or 0.0 for key in _TIME_KEYWORDS), clock_time
