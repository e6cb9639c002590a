"""Relative pressure along a vessel, by the virtual work-energy method (vWERP).

For a divergence-free virtual field w that carries unit flow along the vessel and none through its
wall, the Navier-Stokes equations give the pressure drop as

    ∫ w · (density (∂u/∂t + u · ∇u) - viscosity ∇²u) dV.

The integral up to any cross-section gives the drop to that cross-section.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import linalg

from relumen.data.types import Array
from relumen.flow.haemodynamics.lumen_graph import (
    Indices,
    LumenGraph,
    label_components,
)

PA_PER_MMHG = 133.322
_BORDER_VOXELS = 2  # the stencil needs one, and the result's last plane may be extrapolated
_WALL_OFFSET_VOXELS = 1.0
_MIN_DEPTH_VOXELS = 0.05
_SOLVER_TOLERANCE = 1e-5
_MAX_ITERATIONS = 2000


@dataclass(frozen=True)
class VirtualField:
    """The virtual field of one vessel.

    Args:
        voxels: Its support, as (3, count).
        weights_m: w dV at each voxel, as (3, count) along the array's axes.
        intervals: The interval of the centreline that each voxel belongs to.
        interval_count: The number of intervals.
        spacing_m: The voxel's size along each axis.
    """

    voxels: Indices
    weights_m: Array
    intervals: Indices
    interval_count: int
    spacing_m: Array

    def integrate(self, velocity: Array, density_kg_m3: float, viscosity_pa_s: float) -> Array:
        """Return the two terms of the drop from the first position to each, as (2, positions).

        The first is in Pa. The second is in Pa s, and its time derivative is the inertial drop.
        """
        flat_velocity = velocity.reshape(3, -1)
        indices = np.ravel_multi_index(tuple(self.voxels), velocity.shape[1:])
        strides = (velocity[0, 0].size, velocity.shape[3], 1)
        centre = flat_velocity.take(indices, 1)
        force = np.zeros_like(centre)
        for speed, stride, step in zip(centre, strides, self.spacing_m.tolist(), strict=True):
            forward = flat_velocity.take(indices + stride, 1)
            backward = flat_velocity.take(indices - stride, 1)
            force += density_kg_m3 / (2 * step) * speed * (forward - backward)
            force -= viscosity_pa_s / step**2 * (forward + backward - 2 * centre)
        terms = [
            np.bincount(self.intervals + 1, (self.weights_m * term).sum(0), self.interval_count + 1)
            for term in (force, density_kg_m3 * centre)
        ]
        return np.cumsum(terms, axis=1)


def solve_virtual_field(
    graph: LumenGraph, indices: Indices, voxel_positions_mm: Array, positions_mm: Array
) -> VirtualField | None:
    """Solve for w = k ∇φ between the first and last of `positions_mm`, if the lumen joins them.

    The conductance k falls to zero at the wall, where measured velocities are least accurate.

    Args:
        graph: The lumen.
        indices: The vessel's voxels, as sorted rows of `graph`.
        voxel_positions_mm: The arc length of each of those voxels.
        positions_mm: The increasing arc lengths at which the pressure is evaluated.
    """
    is_interior = graph.border_distances[indices].min(1) >= _BORDER_VOXELS
    indices = indices[is_interior]
    voxel_positions_mm = voxel_positions_mm[is_interior]
    is_inlet = voxel_positions_mm <= positions_mm[0]
    is_outlet = voxel_positions_mm >= positions_mm[-1]
    if not (is_inlet.any() and is_outlet.any()):
        return None
    edges = graph.get_edges(indices)
    offsets = graph.voxels[indices[edges[1]]] - graph.voxels[indices[edges[0]]]
    is_face = np.count_nonzero(offsets, axis=1) == 1
    components = label_components(len(indices), edges[:, is_face])
    is_joined = np.isin(components, np.intersect1d(components[is_inlet], components[is_outlet]))
    is_free = is_joined & ~is_inlet & ~is_outlet
    if not is_free.any():
        return None
    is_retained = is_face & is_joined[edges[0]]
    edges = edges[:, is_retained]
    axes = offsets[is_retained].argmax(1)
    depths = graph.depths_mm[indices] / graph.spacing_mm.min() - _WALL_OFFSET_VOXELS
    conductances = depths.clip(_MIN_DEPTH_VOXELS)[edges].prod(0) / graph.spacing_mm[axes] ** 2
    intervals = np.searchsorted(positions_mm[1:-1], voxel_positions_mm)
    potential = _solve_potential(edges, conductances, is_inlet, is_free, intervals)
    if potential is None:
        return None
    fluxes = conductances * np.subtract(*potential[edges])
    fluxes /= fluxes @ np.subtract(*is_inlet[edges].astype(float))
    spacing_m = graph.spacing_mm / 1000
    weights = np.zeros((3, len(indices)), np.float32)
    for ends in edges:
        np.add.at(weights, (axes, ends), fluxes * spacing_m[axes] / 2)
    support = weights.any(0)
    voxels = graph.voxels[indices[support]].T
    return VirtualField(
        voxels, weights[:, support], intervals[support], len(positions_mm) - 1, spacing_m
    )


def _solve_potential(
    edges: Indices,
    conductances: Array,
    is_inlet: NDArray[np.bool_],
    is_free: NDArray[np.bool_],
    intervals: Indices,
) -> Array | None:
    """Solve ∇ · (k ∇φ) = 0 on the free voxels, with φ = 1 at the inlet and 0 at the outlet."""
    adjacency = sparse.csr_array((conductances, tuple(edges)), (len(is_free),) * 2)
    laplacian = sparse.csr_array(sparse.csgraph.laplacian(adjacency + adjacency.T))[is_free]
    potential = is_inlet.astype(float)
    system = laplacian[:, is_free]
    # Jacobi alone converges slowly along a vessel, so each interval is also a coarse unknown.
    groups = np.unique(intervals[is_free], return_inverse=True)[1]
    restriction = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    solve_coarse = linalg.factorized((restriction @ system @ restriction.T).tocsc())
    diagonal = system.diagonal()
    preconditioner = linalg.LinearOperator(
        system.shape,
        lambda residual: residual / diagonal + solve_coarse(restriction @ residual)[groups],
        dtype=float,
    )
    potential[is_free], has_failed = linalg.cg(
        system,
        -laplacian @ potential,
        rtol=_SOLVER_TOLERANCE,
        maxiter=_MAX_ITERATIONS,
        M=preconditioner,
    )
    return None if has_failed else potential
