"""An asymmetric phantom of ellipsoids, whose sinogram needs no projector."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from relumen.data.sinogram import Scanner, Segment
from relumen.data.types import Float64Array


@dataclass(frozen=True)
class Ellipsoid:
    """An axis-aligned ellipsoid of uniform activity."""

    centre_mm: tuple[float, float, float]
    radii_mm: tuple[float, float, float]
    activity: float  # added to that of any ellipsoid around it

    def rasterise(self, scanner: Scanner, oversampling: int = 1) -> Float64Array:
        """Return the fraction of each voxel inside, from `oversampling` samples per axis."""
        shape = np.array(scanner.image_shape)
        indices = np.moveaxis(np.indices(scanner.image_shape), 0, -1) - shape // 2
        fraction = np.zeros(scanner.image_shape)
        for shift in product(_sample_interval(oversampling), repeat=3):
            offsets_mm = (indices + shift) * scanner.image_spacing_mm - self.centre_mm
            fraction += np.linalg.norm(offsets_mm / self.radii_mm, axis=-1) < 1
        return fraction / oversampling**3

    def integrate_lines(self, start_mm: Float64Array, end_mm: Float64Array) -> Float64Array:
        """Return activity x chord length in mm, for lines through two points (..., 3)."""
        origin = (start_mm - self.centre_mm) / self.radii_mm
        direction = (end_mm - start_mm) / self.radii_mm
        a = np.square(direction).sum(-1)
        half_b = (origin * direction).sum(-1)
        c = np.square(origin).sum(-1) - 1
        fraction = 2 * np.sqrt((half_b**2 - a * c).clip(0)) / a
        return np.asarray(self.activity * fraction * np.linalg.norm(end_mm - start_mm, axis=-1))


BODY = Ellipsoid((10, -8, 3), (75, 60, 38), 1.0)
HOT = Ellipsoid((45, -20, 14), (16, 16, 16), 3.0)
COLD = Ellipsoid((-25, 12, -10), (18, 18, 18), -0.6)
ELLIPSOIDS = (BODY, HOT, COLD)


def rasterise_phantom(scanner: Scanner, oversampling: int = 1) -> NDArray[np.float32]:
    """Return the activity of `ELLIPSOIDS` on the scanner's image grid."""
    images = [e.activity * e.rasterise(scanner, oversampling) for e in ELLIPSOIDS]
    return np.asarray(np.sum(images, 0), np.float32)


def compute_analytic_sinogram(scanner: Scanner) -> NDArray[np.float32]:
    """Average exact line integrals over each bin's ring pairs, ring width and tangential width.

    Returns:
        (planes, views, bins), in units of the in-plane voxel size, as both projectors give.
    """
    widths_mm = np.gradient(scanner.offsets_mm)
    offsets_mm = scanner.offsets_mm + _sample_interval(3)[:, None, None] * widths_mm
    cos = np.cos(scanner.angles_rad)[:, None]
    sin = np.sin(scanner.angles_rad)[:, None]
    middle_mm = np.stack([offsets_mm * cos, offsets_mm * sin], -1)
    half_length_mm = np.sqrt(scanner.radius_mm**2 - offsets_mm**2)
    half_line_mm = np.stack([half_length_mm * sin, -half_length_mm * cos], -1)

    def integrate_between(first_ring: float, second_ring: float) -> Float64Array:
        z_mm = (np.array([first_ring, second_ring]) - (scanner.ring_count - 1) / 2) * (
            scanner.ring_spacing_mm
        )
        start_mm = np.insert(middle_mm + half_line_mm, 2, z_mm[0], axis=-1)
        end_mm = np.insert(middle_mm - half_line_mm, 2, z_mm[1], axis=-1)
        return np.asarray(np.sum([e.integrate_lines(start_mm, end_mm) for e in ELLIPSOIDS], 0))

    planes = []
    for segment in scanner.segments:
        for ring_pairs in _group_ring_pairs(segment, scanner.ring_count):
            samples = [
                integrate_between(first + first_shift, second + second_shift)
                for first, second in ring_pairs
                for first_shift, second_shift in product(_sample_interval(2), repeat=2)
            ]
            planes.append(np.mean(samples, (0, 1)))
    return np.asarray(np.array(planes) / scanner.voxel_mm, np.float32)


def _group_ring_pairs(segment: Segment, ring_count: int) -> list[list[tuple[int, int]]]:
    """List the ring pairs of each plane of `segment`, which are those with the same sum."""
    pairs = [
        (first, second)
        for first, second in product(range(ring_count), repeat=2)
        if segment.min_ring_difference <= second - first <= segment.max_ring_difference
    ]
    sums = sorted({sum(pair) for pair in pairs})
    return [[pair for pair in pairs if sum(pair) == ring_sum] for ring_sum in sums]


def _sample_interval(count: int) -> Float64Array:
    """Return the centres of `count` equal subintervals of [-0.5, 0.5]."""
    return (np.arange(count, dtype=np.float64) + 0.5) / count - 0.5
