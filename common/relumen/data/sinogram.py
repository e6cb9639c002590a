"""PET projection data of a cylindrical scanner, in STIR's geometry."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from relumen.data.types import Float64Array

ATTENUATION = "attenuation"
NORMALISATION = "normalisation"
ADDITIVE = "additive"
CORRECTIONS = (ATTENUATION, NORMALISATION, ADDITIVE)


@dataclass(frozen=True)
class Segment:
    """The sinogram planes of one range of ring differences, with both limits included."""

    plane_count: int
    min_ring_difference: int
    max_ring_difference: int


@dataclass(frozen=True)
class Scanner:
    """The geometry of a scanner and its sinograms.

    `bin_mm` is the bin spacing of arc-corrected data, and None without arc correction.
    """

    ring_count: int
    detectors_per_ring: int  # per ring
    radius_mm: float  # at the mean depth of interaction
    ring_spacing_mm: float
    voxel_mm: float  # the in-plane voxel size of the image
    bin_mm: float | None
    bin_count: int
    view_count: int
    segments: tuple[Segment, ...]
    view_offset_rad: float = 0.0

    @property
    def shape(self) -> tuple[int, int, int]:
        """The sinogram's shape: (planes of all segments, views, bins)."""
        return (
            sum(segment.plane_count for segment in self.segments),
            self.view_count,
            self.bin_count,
        )

    @property
    def segment_slices(self) -> dict[Segment, slice]:
        """The planes of a sinogram that belong to each segment."""
        stops = accumulate(segment.plane_count for segment in self.segments)
        return {
            segment: slice(stop - segment.plane_count, stop)
            for segment, stop in zip(self.segments, stops, strict=True)
        }

    @property
    def offsets_mm(self) -> Float64Array:
        """Each bin's distance from the axis."""
        bins = np.arange(self.bin_count, dtype=np.float64) - self.bin_count // 2
        if self.bin_mm:
            return bins * self.bin_mm
        return np.asarray(self.radius_mm * np.sin(np.pi * bins / self.detectors_per_ring))

    @property
    def angles_rad(self) -> Float64Array:
        """Each view's angle. A mashed view has the mean angle of the views that it sums."""
        mashing_factor = self.detectors_per_ring / 2 / self.view_count
        mashing_offset_rad = (
            (mashing_factor - 1) * np.pi / self.detectors_per_ring
            if mashing_factor.is_integer()
            else 0.0
        )
        views = np.arange(self.view_count, dtype=np.float64)
        return views * np.pi / self.view_count + self.view_offset_rad + mashing_offset_rad

    @property
    def plane_positions_and_slopes(self) -> tuple[Float64Array, Float64Array]:
        """Each plane's axial position in mm from the centre, and its slope at the axis."""
        positions_mm = []
        slopes = []
        for segment in self.segments:
            step = self.ring_spacing_mm / (
                1 if segment.min_ring_difference == segment.max_ring_difference else 2
            )
            positions_mm.append(
                (np.arange(segment.plane_count) - (segment.plane_count - 1) / 2) * step
            )
            axial_distance_mm = (
                (segment.min_ring_difference + segment.max_ring_difference)
                / 2
                * self.ring_spacing_mm
            )
            slopes.append(np.full(segment.plane_count, axial_distance_mm / (2 * self.radius_mm)))
        return np.concatenate(positions_mm), np.concatenate(slopes)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """STIR's default: the bins' field of view, with a plane for each ring and ring gap."""
        size = 2 * int(np.ceil(np.abs(self.offsets_mm).max() / self.voxel_mm - 1e-4)) + 1
        return size, size, 2 * self.ring_count - 1

    @property
    def image_spacing_mm(self) -> tuple[float, float, float]:
        return self.voxel_mm, self.voxel_mm, self.ring_spacing_mm / 2


@dataclass(frozen=True)
class Sinogram:
    """The counts of a PET acquisition, with its geometry and metadata."""

    counts: NDArray[np.float32]  # (frames, *scanner.shape)
    scanner: Scanner
    ras_signs: tuple[int, int, int] | None  # of the image's axes, if the patient position is known
    durations_s: Float64Array | None = None  # if the header states one for every frame
    applied_corrections: tuple[str, ...] = ()  # those of `CORRECTIONS` that `counts` includes
    is_gated: bool = False
