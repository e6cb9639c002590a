"""Raw MR data on a Cartesian grid, whichever file it came from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from nibabel import affines
from numpy.typing import NDArray

from relumen.errors import RelumenError

MAX_COILS = 128
MAX_SAMPLES = 2**31


@dataclass(frozen=True)
class RawMr:
    """The multi-coil k-space of one slab.

    `kspace` is (coil, read, phase, slice), with its origin at n // 2 and zeros where unsampled.
    Its image may be oversampled: `shape` is the centre crop to retain, and `affine` is the crop's.
    """

    kspace: NDArray[np.complex64]
    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    in_scanner: bool  # True if `affine` is in scanner coordinates, False if it is spacing only
    noise: NDArray[np.complex64] | None = None  # (coil, samples)
    reference: NDArray[np.complex64] | None = None  # calibration scan, laid out as `kspace`
    has_spacing: bool = True  # False if the affine's voxel size is a placeholder
    spike_count: int | None = None  # repaired samples; None until spikes have been searched for


@dataclass(frozen=True)
class RawMrSeries:
    """The frames of a stack of slabs. A 2D slice is a slab of depth 1. Slabs are read on demand.

    Args:
        load: Reads the slab `(frame_index, slab_index)`. Its geometry is ignored.
        frame_count: The number of repetitions.
        slab_depth: The number of planes in the image of a slab.
        slab_offsets: (slabs, 3), in voxels from the first slab, ascending along axis 2.
        affine: The affine of the first slab.
        in_scanner: As in `RawMr`.
        has_spacing: As in `RawMr`.
        measurement_sizes: The imaging sample count of each of the file's measurements that has
            any, by name. The series is the last of them.
    """

    load: Callable[[int, int], RawMr]
    frame_count: int
    slab_depth: int
    slab_offsets: NDArray[np.float64]
    affine: NDArray[np.float64]
    in_scanner: bool
    has_spacing: bool = True
    measurement_sizes: Mapping[str, int] = field(default_factory=dict)

    def read_slab(self, frame_index: int, slab_index: int) -> RawMr:
        affine = self.affine @ affines.from_matvec(np.eye(3), self.slab_offsets[slab_index])
        slab = self.load(frame_index, slab_index)
        return replace(slab, affine=affine, in_scanner=self.in_scanner)


def check_size(coil_count: int, shape: Sequence[int], path: Path) -> None:
    """Raise if the coil count or the sample count of the k-space in `path` is out of range."""
    if not (
        0 < coil_count <= MAX_COILS
        and min(shape) > 0
        and coil_count * math.prod(shape) <= MAX_SAMPLES
    ):
        raise RelumenError(
            f"{path}: {coil_count} coils of {tuple(shape)} are not within 1 to {MAX_COILS} coils "
            f"and 1 to {MAX_SAMPLES:,} samples"
        )
