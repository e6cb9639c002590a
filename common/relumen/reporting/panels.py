"""The static images and tables of a report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel import affines, orientations
from numpy.typing import ArrayLike, NDArray

_PLANE_NAMES = ("Sagittal", "Coronal", "Axial")
_DIRECTION_LABELS = ("LR", "PA", "IS")  # the negative and the positive end of each RAS axis


class ImagePanel(NamedTuple):
    """A greyscale image.

    Args:
        caption: The text below the image.
        pixels: Shaped (rows, columns), with the top row first.
        window: The values that are shown as black and as white.
        pixel_mm: The height and the width of a pixel.
        edge_labels: The directions at the left, right, bottom and top edge, if they are known.
    """

    caption: str
    pixels: NDArray[np.float32]
    window: tuple[float, float]
    pixel_mm: tuple[float, float]
    edge_labels: str = ""


class TablePanel(NamedTuple):
    """A table of text. The first row of `cells` is the header."""

    caption: str
    cells: Sequence[Sequence[str]]


class DisplayAxes:
    """Maps an array's axes to the closest RAS axes, or to themselves unless `is_oriented`.

    Attributes:
        array_axes: The array axis of each display axis.
        is_flipped: Whether each display axis runs against its array axis.
        spacing_mm: The voxel size along each display axis.
    """

    def __init__(self, affine: NDArray[np.float64], is_oriented: bool) -> None:
        orientation = orientations.io_orientation(affine if is_oriented else np.eye(4))
        self.is_oriented = is_oriented
        self.array_axes: list[int] = np.argsort(orientation[:, 0]).tolist()
        self.is_flipped: list[bool] = (orientation[self.array_axes, 1] < 0).tolist()
        self.spacing_mm: list[float] = affines.voxel_sizes(affine)[self.array_axes].tolist()

    def list_planes(self) -> dict[str, int]:
        """Return the array axis that is normal to each plane, by the plane's name, axial first."""
        return {
            _PLANE_NAMES[axis] if self.is_oriented else f"Along array axis {axis}": array_axis
            for axis, array_axis in reversed(list(enumerate(self.array_axes)))
        }

    def create_panel(
        self, caption: str, pixels: ArrayLike, axis: int, window: tuple[float, float]
    ) -> ImagePanel:
        """Create the panel of `pixels`, a slice or a projection along the array's `axis`."""
        normal = self.array_axes.index(axis)
        horizontal, vertical = (index for index in range(3) if index != normal)
        voxels = np.expand_dims(pixels, axis).transpose(self.array_axes)
        voxels = np.flip(voxels, tuple(np.flatnonzero(self.is_flipped).tolist()))
        labels = _DIRECTION_LABELS[horizontal] + _DIRECTION_LABELS[vertical]
        return ImagePanel(
            caption,
            voxels.squeeze(normal).T[::-1],
            window,
            (self.spacing_mm[vertical], self.spacing_mm[horizontal]),
            labels if self.is_oriented else "",
        )
