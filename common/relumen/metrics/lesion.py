"""Lesion contrast: a lesion's mean minus that of a background shell 2 to 3 voxels away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


class Lesion(NamedTuple):
    """Masks of one lesion and of its background shell, within the region `box` of the volume."""

    box: tuple[slice, ...]
    mask: NDArray[np.bool_]
    background_shell: NDArray[np.bool_]

    @property
    def voxel_count(self) -> int:
        return int(self.mask.sum())

    def compute_contrast(self, image: NDArray[np.float32]) -> float:
        region = image[self.box]
        return float(region[self.mask].mean() - region[self.background_shell].mean())


def find_lesions(mask: NDArray[np.bool_], brain: NDArray[np.bool_]) -> Iterator[Lesion]:
    """Yield each 26-connected lesion, with a shell inside `brain` and 2 voxels from any lesion."""
    labels, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    for label, bounds in enumerate(ndimage.find_objects(labels), start=1):
        box = tuple(slice(max(0, axis.start - 4), axis.stop + 4) for axis in bounds)
        core = labels[box] == label
        dilated = ndimage.binary_dilation(core, iterations=3)
        background_shell = dilated & ~ndimage.binary_dilation(mask[box]) & brain[box]
        if background_shell.any():
            yield Lesion(box, core, background_shell)
