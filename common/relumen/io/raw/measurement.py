"""The format-independent description of a measurement: its encoding and its readouts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

type Readouts = NDArray[np.void]
type Indices = NDArray[np.intp]
type SampleReader = Callable[[Indices], Iterator[NDArray[np.complex64]]]


class ReadoutKind(IntEnum):
    """The role of a readout in the reconstruction."""

    IGNORED = 0
    IMAGING = 1
    CALIBRATION = 2  # for calibration only
    NOISE = 3


COUNTERS = ("line", "partition", "slice", "repetition", "average", "contrast", "phase", "set")
READOUT_DTYPE = np.dtype(
    [
        ("kind", "u1"),
        ("is_reversed", "?"),
        *((name, "i4") for name in ("coil_count", "sample_count", "centre_sample")),
        *((name, "i4") for name in ("discard_pre", "discard_post", *COUNTERS)),
        ("position", "f8", 3),  # of the image's centre, in LPS mm
        ("directions", "f8", (3, 3)),  # LPS unit vectors of read, phase and slice, as columns
    ]
)


@dataclass(frozen=True)
class Encoding:
    """The Cartesian grid of one slab. Axes are read, phase and slice.

    Args:
        declared_shape: The header's encoded matrix.
        grid_shape: The encoded field of view, in voxels of the image.
        image_shape: The centre crop of the grid that remains without oversampling.
        spacing_mm: The voxel size.
        centres: The `line` and `partition` counters at the origin of k-space.
        is_conjugated: Whether the image is the forward Fourier transform of the samples.
        has_separate_calibration: Whether the header declares a separate calibration scan.
    """

    declared_shape: tuple[int, ...]
    grid_shape: tuple[int, ...]
    image_shape: tuple[int, ...]
    spacing_mm: NDArray[np.float64]
    centres: tuple[int, ...]
    is_conjugated: bool = False
    has_separate_calibration: bool = False


@dataclass(frozen=True)
class Measurement:
    """A table of readouts, and the reader of their samples.

    `read_samples` yields (coils, samples) for each of the ascending indices into `readouts`.
    """

    path: Path
    readouts: Readouts
    read_samples: SampleReader

    def find_readouts(self, kind: ReadoutKind) -> Indices:
        return np.flatnonzero(self.readouts["kind"] == kind)


def create_encoding(
    encoded_matrix: NDArray[np.float64],
    encoded_fov_mm: NDArray[np.float64],
    image_matrix: NDArray[np.float64],
    image_fov_mm: NDArray[np.float64],
) -> Encoding:
    """Create the encoding, centred on its matrix, from positive sizes along the three axes."""
    declared_shape = np.maximum(1, encoded_matrix.round())
    is_encoded = declared_shape > 1
    grid_shape = np.maximum(1, (encoded_fov_mm / image_fov_mm * image_matrix).round())
    grid_shape = np.where(is_encoded, grid_shape, 1)
    image_shape = np.clip(image_matrix.round(), 1, grid_shape)
    return Encoding(
        declared_shape=tuple(map(int, declared_shape)),
        grid_shape=tuple(map(int, grid_shape)),
        image_shape=tuple(map(int, image_shape)),
        # Siemens applies slice oversampling to the encoded thickness of 2D slices too.
        spacing_mm=np.where(is_encoded, encoded_fov_mm / grid_shape, image_fov_mm),
        centres=tuple(int(size) // 2 for size in declared_shape[1:]),
    )
