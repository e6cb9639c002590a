"""The cross-section of one vessel in a plane, and the flow through it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from relumen.data.types import Array
from relumen.errors import RelumenError
from relumen.flow.haemodynamics.lumen_graph import AXIS_OFFSETS, Indices, LumenGraph
from relumen.flow.haemodynamics.separation import get_vessel_edges, separate_vessels
from relumen.io.flow.planes import Plane

_SLAB_VOXELS = 2.0  # the half-width of the slab around the plane
_MARGIN_VOXELS = 2.5  # beyond the lumen
_MAX_DISTANCE_MM = 5.0


@dataclass(frozen=True)
class Section:
    """Holds the voxels at which a plane intersects one vessel."""

    plane: Plane
    voxels: Indices  # (3, count)
    areas_mm2: Array  # each voxel's area in the plane
    normal: Array  # along the array's axes
    in_lumen: NDArray[np.bool_]
    is_truncated: bool  # by the field of view
    indices: Indices  # of its lumen voxels, as rows of the lumen graph

    @property
    def area_mm2(self) -> float:
        return float(self.areas_mm2 @ self.in_lumen)

    def compute_flow_ml_s(self, velocity: Array) -> float:
        """Return the flow rate along the normal, for `velocity` (3, x, y, z) in m/s."""
        return float(self.normal @ velocity[:, *self.voxels] @ self.areas_mm2)

    def compute_peak_m_s(self, velocity: Array) -> float:
        """Return the signed normal velocity of largest magnitude, within a voxel of the plane."""
        nearby = self.voxels[:, self.areas_mm2 >= self.areas_mm2.max() / 2]
        normal_velocities = self.normal @ velocity[:, *nearby]
        return float(normal_velocities[np.abs(normal_velocities).argmax()])

    def compute_counterflow(self, velocity: Array) -> float:
        """Return the smaller of the flows in the two directions / the larger."""
        flows = self.normal @ velocity[:, *self.voxels] * self.areas_mm2
        smaller, larger = sorted([flows.clip(0).sum(), -flows.clip(max=0).sum()])
        return float(smaller / larger) if larger else 0.0

    def compute_alignment(self, velocity: Array) -> float:
        """Return the flow / the integral of the speed, which is 1 for flow along the normal."""
        speeds = np.linalg.norm(velocity[:, *self.voxels], axis=0)
        return self.compute_flow_ml_s(velocity) / (float(speeds @ self.areas_mm2) or 1)


class LumenSectioner:
    """Cuts single vessels of a lumen. `edges` joins its voxels, but not across touching vessels."""

    def __init__(self, graph: LumenGraph) -> None:
        self.graph = graph
        self.edges, self._regions = get_vessel_edges(graph)

    def compute_section(self, plane: Plane) -> Section:
        """Cut the vessel nearest to the plane's point. The default normal is the flow's."""
        graph = self.graph
        distance_mm, nearest = graph.tree.query(plane.point_mm)
        if distance_mm > _MAX_DISTANCE_MM:
            raise _create_distance_error(plane)
        radius_mm = distance_mm + _MARGIN_VOXELS * graph.voxel_size_mm
        search_radius_mm = radius_mm + 2 * graph.depths_mm[nearest]
        if plane.normal is not None:
            return self._cut_along(plane, np.array(plane.normal), search_radius_mm)
        nearby = self._find_within(plane, radius_mm)
        nearby = nearby[self._regions[nearby] == self._regions[nearest]]
        normal = graph.vectors[nearby].sum(0)
        indices = self._find_slab_voxels(plane, _normalise(plane, normal), search_radius_mm)[0]
        return self._cut_along(plane, graph.vectors[indices].sum(0), search_radius_mm)

    def _find_within(self, plane: Plane, radius_mm: float) -> Indices:
        indices = self.graph.tree.query_ball_point(plane.point_mm, radius_mm, return_sorted=True)
        return np.array(indices, np.intp)

    def _compute_weights(self, plane: Plane, normal: Array, voxels: Indices) -> Array:
        """Return each voxel's area in the plane, which falls to 0 at the faces of the slab."""
        affine = self.graph.affine
        steps_mm = normal @ affine[:3, :3]  # along the normal, per voxel along each axis
        half_width_mm = _SLAB_VOXELS * np.linalg.norm(steps_mm)
        heights_mm = voxels @ steps_mm + normal @ (affine[:3, 3] - plane.point_mm)
        fractions = 1 - np.abs(heights_mm) / half_width_mm
        return np.asarray(fractions * abs(np.linalg.det(affine)) / half_width_mm)

    def _find_slab_voxels(
        self, plane: Plane, normal: Array, radius_mm: float
    ) -> tuple[Indices, Indices]:
        """Return the slab's voxels in the nearest vessel, and those of all vessels around it.

        The search starts within `radius_mm` of the plane's point, and widens as needed.
        """
        graph = self.graph
        margin_mm = 2 * _MARGIN_VOXELS * graph.voxel_size_mm
        slab = self._find_within(plane, radius_mm + margin_mm)
        slab = slab[self._compute_weights(plane, normal, graph.voxels[slab]) > 0]
        distances_mm = np.linalg.norm(graph.points_mm[slab] - plane.point_mm, axis=1)
        if distances_mm.min(initial=np.inf) <= _MAX_DISTANCE_MM:
            edges = graph.get_edges(slab)
            edges = edges[:, np.equal(*self._regions[slab][edges])]
            # Branches of one tree may touch, so vessels are separated within the slab too.
            labels = separate_vessels(graph, slab, edges)
            is_selected = labels == labels[distances_mm.argmin()]
            if distances_mm[is_selected].max() <= radius_mm:
                return slab[is_selected], slab
        elif radius_mm >= _MAX_DISTANCE_MM:
            raise _create_distance_error(plane)
        return self._find_slab_voxels(plane, normal, 2 * radius_mm)

    def _cut_along(self, plane: Plane, normal: Array, search_radius_mm: float) -> Section:
        graph = self.graph
        normal = _normalise(plane, normal)
        indices, slab = self._find_slab_voxels(plane, normal, search_radius_mm)
        # Voxels that the wall passes through carry flow too. Each goes to its nearest vessel.
        voxels = self._dilate(graph.voxels[indices])
        areas_mm2 = self._compute_weights(plane, normal, voxels)
        voxels = voxels[areas_mm2 > 0]
        tree = spatial.cKDTree(graph.voxels[slab])
        distances, nearest = tree.query(voxels, distance_upper_bound=_MARGIN_VOXELS)
        is_retained = np.append(np.isin(slab, indices), False)[nearest]
        return Section(
            replace(plane, normal=tuple(normal.tolist())),
            voxels[is_retained].T,
            areas_mm2[areas_mm2 > 0][is_retained],
            normal @ graph.to_ras,
            distances[is_retained] == 0,
            bool((graph.border_distances[indices] == 0).any()),
            indices,
        )

    def _dilate(self, voxels: Indices) -> Indices:
        shape = self.graph.shape
        for axis in AXIS_OFFSETS:
            shifted = np.concatenate([voxels + step * axis for step in range(-2, 3)])
            flat_indices = np.unique(np.ravel_multi_index(tuple(shifted.T), shape, "clip"))
            voxels = np.stack(np.unravel_index(flat_indices, shape), 1)
        return voxels


def _normalise(plane: Plane, normal: Array) -> Array:
    if not normal.any():
        raise RelumenError(f"{plane.name}: the velocity at its point is zero; give its normal")
    return np.asarray(normal / np.linalg.norm(normal))


def _create_distance_error(plane: Plane) -> RelumenError:
    return RelumenError(
        f"{plane.name}: no lumen lies within {_MAX_DISTANCE_MM:g} mm of its point, which must be "
        "in the RAS millimetres of the result"
    )
