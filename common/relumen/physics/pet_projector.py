"""Line integrals through a PET image, oblique ones included, with their exact adjoint."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from relumen.data.sinogram import Scanner
from relumen.data.types import Float64Array

_MIN_BOX_WIDTH = 1e-3  # so that a line along the boundary of two voxels gives half to each


class PetProjector:
    """Projects an image (x, y, z) on the scanner's grid to selected views of its sinogram.

    It is two sparse products. The first sums each image plane along the lines of a view, into
    depth intervals. The second sums those across planes, at each segment's slope. As in STIR,
    lengths are in units of the in-plane voxel size.

    This class interpolates linearly between voxels (Joseph's method), and simulates the generated
    cohort's scans. Reconstruction uses `RayTracingProjector`.
    """

    _INTERVALS_PER_PLANE = 1  # along the steepest line

    def __init__(
        self,
        scanner: Scanner,
        views: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.image_shape = scanner.image_shape
        self.bins = scanner.bin_count
        self._scanner = scanner
        angles = scanner.angles_rad if views is None else scanner.angles_rad[list(views)]
        rise = (
            2
            * scanner.radius_mm
            * np.abs(scanner.plane_positions_and_slopes[1]).max()
            / scanner.image_spacing_mm[2]
        )
        extent = min(1, np.abs(scanner.offsets_mm).max() / scanner.radius_mm)
        interval_count = 1 + int(self._INTERVALS_PER_PLANE * rise * extent)
        self._edges_mm = np.linspace(-extent, extent, interval_count + 1) * scanner.radius_mm
        in_plane = sparse.vstack([self._build_in_plane_matrix(angle) for angle in angles], "csr")
        self._in_plane, self._in_plane_adjoint = _convert_with_transpose(in_plane, device)
        self._axial, self._axial_adjoint = _convert_with_transpose(
            self._build_axial_matrix(), device
        )

    def forward(self, image: Tensor) -> Tensor:
        """Project `image` to a sinogram (planes, views, bins)."""
        intervals = self._in_plane @ image.reshape(-1, self.image_shape[2])
        lines = self._axial @ intervals.view(-1, self._axial.shape[1]).T
        return lines.view(len(lines), -1, self.bins)

    def adjoint(self, sinogram: Tensor) -> Tensor:
        intervals = (self._axial_adjoint @ sinogram.flatten(1)).T
        columns = self._in_plane_adjoint @ intervals.reshape(-1, self.image_shape[2])
        return columns.view(self.image_shape)

    def _get_footprint_mm(self, cos: float, sin: float) -> tuple[float, float]:
        """Return the widths of two boxes, whose convolution is a voxel's projection."""
        voxel_mm = self._scanner.voxel_mm
        width_mm = voxel_mm * max(abs(cos), abs(sin), (self._scanner.bin_mm or 0) / voxel_mm - 0.5)
        return width_mm, width_mm

    def _compute_axial_weights(
        self, distances: Float64Array, is_span_1: Float64Array, rises: Float64Array
    ) -> Float64Array:
        """Weigh image planes by their distance from a line. All lengths are in image planes.

        Args:
            distances: From each line to its neighbouring image planes.
            is_span_1: Whether the sinogram plane is a ring thick, which is two image planes.
            rises: The line's axial extent within one depth interval.
        """
        return _convolve_boxes(distances, 1.0 + is_span_1, 1.0 + is_span_1)

    def _build_in_plane_matrix(self, angle: float) -> sparse.csr_array:
        """Build one view's matrix, whose rows are (bin, depth interval) and columns (x, y)."""
        scanner = self._scanner
        size = scanner.image_shape[0]
        bin_offsets = scanner.offsets_mm
        x, y = (np.indices((size, size)).reshape(2, -1) - size // 2) * scanner.voxel_mm
        pixels = np.flatnonzero(np.hypot(x, y) < min(bin_offsets[-1], 0.97 * scanner.radius_mm))
        cos = np.cos(angle)
        sin = np.sin(angle)
        offsets = x[pixels] * cos + y[pixels] * sin
        # A line off the axis is shorter, and so steeper: its depths are scaled up to match.
        depths = (x[pixels] * sin - y[pixels] * cos) / np.sqrt(
            1 - (offsets / scanner.radius_mm) ** 2
        )
        intervals = np.digitize(depths, self._edges_mm[1:-1])
        interval_count = len(self._edges_mm) - 1

        widths = self._get_footprint_mm(cos, sin)
        first_bins = np.searchsorted(bin_offsets, offsets - sum(widths) / 2)
        bin_counts = np.searchsorted(bin_offsets, offsets + sum(widths) / 2) - first_bins
        pixel, step = np.nonzero(np.arange(bin_counts.max(initial=0)) < bin_counts[:, None])
        bins = first_bins[pixel] + step
        weights = scanner.voxel_mm * _convolve_boxes(bin_offsets[bins] - offsets[pixel], *widths)
        rows = bins * interval_count + intervals[pixel]
        return sparse.csr_array(
            (weights.astype("f4"), (rows.astype("i4"), pixels[pixel].astype("i4"))),
            (scanner.bin_count * interval_count, size * size),
        )

    def _build_axial_matrix(self) -> sparse.csr_array:
        """Build the matrix whose rows are sinogram planes and columns (depth interval, z)."""
        scanner = self._scanner
        positions_mm, slopes = (
            values[:, None, None] for values in scanner.plane_positions_and_slopes
        )
        plane_count = scanner.image_shape[2]
        spacing_mm = scanner.image_spacing_mm[2]
        edges_mm = self._edges_mm[:, None]
        z = (positions_mm - slopes * (edges_mm[:-1] + edges_mm[1:]) / 2) / spacing_mm
        z += (plane_count - 1) / 2
        neighbours = np.floor(z).astype(int) + np.arange(-1, 3)
        is_span_1 = np.concatenate(
            [
                np.full(
                    (s.plane_count, 1, 1), float(s.min_ring_difference == s.max_ring_difference)
                )
                for s in scanner.segments
            ]
        )
        rises = np.abs(slopes) * (edges_mm[1] - edges_mm[0]) / spacing_mm
        weights = self._compute_axial_weights(neighbours - z, is_span_1, rises)
        weights *= np.hypot(1, slopes)
        used = np.nonzero((weights > 0) & (neighbours >= 0) & (neighbours < plane_count))
        return sparse.csr_array(
            (weights[used].astype("f4"), (used[0], used[1] * plane_count + neighbours[used])),
            (len(z), z.shape[1] * plane_count),
        )


class RayTracingProjector(PetProjector):
    """Weighs each voxel by the length of the line inside it, as STIR's default projector does.

    Linear interpolation implies a blur that measured data lack, and OSEM inverts that blur: edges
    overshoot, and more so with each iteration.
    """

    _INTERVALS_PER_PLANE = 2

    def _get_footprint_mm(self, cos: float, sin: float) -> tuple[float, float]:
        voxel_mm = self._scanner.voxel_mm
        # Lines that are further apart than the voxels are widened, so that they miss none.
        line_spacing_mm = np.diff(self._scanner.offsets_mm).max(initial=voxel_mm)
        return (
            voxel_mm * max(abs(cos), abs(sin)) + (line_spacing_mm - voxel_mm),
            max(voxel_mm * min(abs(cos), abs(sin)), _MIN_BOX_WIDTH),
        )

    def _compute_axial_weights(
        self, distances: Float64Array, is_span_1: Float64Array, rises: Float64Array
    ) -> Float64Array:
        return _convolve_boxes(distances, 1.0 + is_span_1, rises.clip(_MIN_BOX_WIDTH))


# The subsets of one scanner serve every frame and case, and take longer to build than to use.
get_cached_projector = lru_cache(maxsize=64)(PetProjector)
get_cached_ray_tracing_projector = lru_cache(maxsize=64)(RayTracingProjector)


def _convolve_boxes(
    x: Float64Array, wide_width: Float64Array | float, narrow_width: Float64Array | float
) -> Float64Array:
    """Evaluate at `x` the convolution of two centred boxes of unit area, which is a trapezoid."""
    ramp = ((wide_width + narrow_width) / 2 - np.abs(x)) / narrow_width
    return np.asarray(ramp.clip(0, 1) / wide_width)


@torch.inference_mode(False)  # a projector cached during inference must be usable in training
def _convert_with_transpose(matrix: sparse.csr_array, device: torch.device | str) -> list[Tensor]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR is in beta
        return [
            torch.sparse_csr_tensor(m.indptr, m.indices, m.data, m.shape, device=device)
            for m in (matrix, matrix.T.tocsr())
        ]
