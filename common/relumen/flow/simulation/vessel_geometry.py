"""Vessels as centrelines with radii, and the lumen that they enclose on a lattice."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, spatial

from relumen.data.types import Float64Array
from relumen.transforms.spheres import MAX_DISTANCE_VOXELS


@dataclass(frozen=True)
class Branch:
    """A centreline with radii, in the direction of flow. An open end is an inlet or an outlet."""

    points: Float64Array  # (n, 3)
    radii: Float64Array  # (n,)
    open_start: bool = False
    open_end: bool = True

    @property
    def tangents(self) -> Float64Array:
        return normalise_vectors(np.gradient(self.points, axis=0))

    @property
    def arc_length(self) -> Float64Array:
        return np.append(0, np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum())

    @property
    def radii_to_outlet(self) -> Float64Array:
        """The distance from each point to the outlet, in outlet radii; infinite without one."""
        remaining: Float64Array = (self.arc_length[-1] - self.arc_length) / self.radii[-1]
        return remaining if self.open_end else np.full_like(remaining, np.inf)

    def resample(self, step: float) -> "Branch":
        """Resample the cubic spline through the points at intervals of about `step`."""
        arc = self.arc_length
        positions = np.linspace(0, arc[-1], max(4, round(arc[-1] / step)))
        points = interpolate.CubicSpline(arc, self.points, bc_type="natural")(positions)
        return replace(self, points=points, radii=np.interp(positions, arc, self.radii))


@dataclass(frozen=True)
class Sac:
    """An aneurysm: an ellipsoid with these semi-axes."""

    centre: Float64Array
    radii: Float64Array


@dataclass(frozen=True)
class VesselGeometry:
    """A set of branches and saccular aneurysms."""

    branches: Sequence[Branch]
    sacs: Sequence[Sac] = field(default_factory=tuple)

    def transform(self, scale: float = 1.0, shift: Float64Array | float = 0.0) -> "VesselGeometry":
        """Return a copy that is scaled and then shifted."""
        return VesselGeometry(
            [
                replace(branch, points=branch.points * scale + shift, radii=branch.radii * scale)
                for branch in self.branches
            ],
            [Sac(sac.centre * scale + shift, sac.radii * scale) for sac in self.sacs],
        )

    def compute_bounds(self) -> tuple[Float64Array, Float64Array]:
        centres = np.vstack(
            [*(branch.points for branch in self.branches), *(sac.centre for sac in self.sacs)]
        )
        radii = np.hstack(
            [*(branch.radii for branch in self.branches), *(sac.radii.max() for sac in self.sacs)]
        )
        return (centres - radii[:, None]).min(0), (centres + radii[:, None]).max(0)


@dataclass(frozen=True)
class LatticeGeometry:
    """Vessels on a lattice, in units of its cells. `nearest` indexes the centreline points."""

    depth: NDArray[np.float32]  # distance to the wall, positive inside
    nearest: NDArray[np.int32]
    inlet: NDArray[np.bool_]  # the caps beyond the open ends, which hold no fluid
    outlet: NDArray[np.bool_]
    vessels: VesselGeometry

    @property
    def fluid(self) -> NDArray[np.bool_]:
        return (self.depth > 0) & ~self.inlet & ~self.outlet

    def get_centreline_values(self, name: str) -> Float64Array:
        """Concatenate one attribute of `Branch`, such as `radii`, over all branches."""
        return np.concatenate([getattr(branch, name) for branch in self.vessels.branches])


def normalise_vectors(vectors: Float64Array) -> Float64Array:
    """Scale the vectors along the last axis to unit length."""
    result: Float64Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return result


def rasterise_vessels(
    vessels: VesselGeometry, rng: np.random.Generator, roughness: float = 0.0
) -> LatticeGeometry:
    """Rasterise `vessels`, perturbing the wall by about `roughness` times the radius."""
    low, high = vessels.compute_bounds()
    max_radius = max(branch.radii.max() for branch in vessels.branches)
    margin = MAX_DISTANCE_VOXELS + 3 * roughness * max_radius
    shifted = vessels.transform(shift=margin - low)
    shifted = replace(shifted, branches=[branch.resample(0.3) for branch in shifted.branches])
    shape = tuple(np.ceil(high - low + 2 * margin).astype(int) + 1)
    depth = np.full(shape, -MAX_DISTANCE_VOXELS, np.float32)
    nearest = np.zeros(shape, np.int32)
    inlet = np.zeros(shape, bool)
    outlet = np.zeros(shape, bool)
    radius_factors = 1 + roughness * _sample_smooth_noise(
        shape, 2.5 * np.median(shifted.branches[0].radii), rng
    )
    first_point_index = 0
    for branch in shifted.branches:
        cells = _find_nearby_cells(branch, shape, margin)
        cell_index = tuple(cells.T)
        distance, point_indices = spatial.KDTree(branch.points[::2]).query(cells, eps=0.02)
        point_indices = 2 * point_indices  # the tree has every second point
        offset = cells - branch.points[point_indices]
        axial_offset = (offset * branch.tangents[point_indices]).sum(1)
        branch_depth = branch.radii[point_indices] * radius_factors[cell_index] - distance
        is_closest = branch_depth > depth[cell_index]
        nearest[cell_index] = np.where(
            is_closest, first_point_index + point_indices, nearest[cell_index]
        )
        for cap, is_beyond_end in (
            (inlet, branch.open_start & (point_indices == 0) & (axial_offset < 0)),
            (
                outlet,
                branch.open_end & (point_indices >= len(branch.points) - 2) & (axial_offset > 0),
            ),
        ):
            cap[cell_index] = np.where(
                is_closest, is_beyond_end & (branch_depth > 0), cap[cell_index]
            )
        depth[cell_index] = _compute_smooth_union(
            depth[cell_index], branch_depth, np.minimum(0.4 * branch.radii[point_indices], 2)
        )
        first_point_index += len(branch.points)
    for sac in shifted.sacs:
        axes = zip(np.indices(shape, sparse=True), sac.centre, sac.radii, strict=True)
        relative_distance = np.sqrt(
            sum(((index - centre) / radius) ** 2 for index, centre, radius in axes)
        )
        depth[:] = _compute_smooth_union(
            depth, (radius_factors - relative_distance) * sac.radii.min(), 2.0
        )
    for axis in range(3):  # the solver reads each fluid cell's neighbours
        np.moveaxis(depth, axis, 0)[[0, 1, -2, -1]] = -MAX_DISTANCE_VOXELS
    return LatticeGeometry(depth, nearest, inlet, outlet, shifted)


def _find_nearby_cells(branch: Branch, shape: tuple[int, ...], margin: float) -> NDArray[np.int64]:
    is_nearby = np.zeros(shape, bool)
    for point, radius in zip(branch.points[::3], branch.radii[::3] + margin, strict=True):
        is_nearby[*(slice(max(0, round(x - radius)), round(x + radius) + 1) for x in point)] = True
    return np.argwhere(is_nearby)


def _compute_smooth_union(
    first: NDArray[np.floating], second: NDArray[np.floating], width: Float64Array | float
) -> Float64Array:
    """Return the larger depth, with a fillet where the two walls meet."""
    blend = np.maximum(width - np.abs(first - second), 0)
    union: Float64Array = np.maximum(first, second) + blend**2 / (4 * width)
    return union


def _sample_smooth_noise(
    shape: tuple[int, ...], scale: float, rng: np.random.Generator
) -> Float64Array:
    noise = rng.standard_normal([int(size / scale) + 2 for size in shape])
    for axis, size in enumerate(shape):
        knot_count = noise.shape[axis]
        noise = interpolate.CubicSpline(np.arange(knot_count), noise, axis)(np.arange(size) / scale)
    return noise.clip(-2.5, 2.5)
