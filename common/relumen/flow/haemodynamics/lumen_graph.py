"""The lumen as a sparse graph of voxels, whose size does not depend on the field of view."""

import itertools

import numpy as np
from nibabel import affines
from numpy.typing import NDArray
from scipy import sparse, spatial

from relumen.data.types import Array
from relumen.data.volume import get_axis_directions

Indices = NDArray[np.intp]
AXIS_OFFSETS = np.eye(3, dtype=int)
# One of each opposite pair of the 18 neighbours, which share a face or an edge.
_NEIGHBOUR_OFFSETS = np.array(
    [step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0) and not all(step)]
)


class LumenGraph:
    """The lumen's voxels, with one row for each in every array attribute.

    Args:
        lumen: The mask, as (x, y, z).
        velocity: A frame with much flow, as (3, x, y, z) in m/s along the array's axes.
        affine: From voxels to RAS millimetres.
        labels: An integer mask, as (x, y, z). One with a single non-zero value is ignored.
    """

    def __init__(
        self,
        lumen: NDArray[np.bool_],
        velocity: Array,
        affine: NDArray[np.float64],
        labels: NDArray[np.integer] | None = None,
    ) -> None:
        self.velocity = velocity
        self.affine = affine
        self.shape = np.array(lumen.shape)
        self.spacing_mm = affines.voxel_sizes(affine)
        self.voxel_size_mm = float(self.spacing_mm.max())
        self.to_ras = get_axis_directions(affine)
        self._flat_indices = np.flatnonzero(lumen)
        self.voxels = np.stack(np.unravel_index(self._flat_indices, lumen.shape), 1)
        self.points_mm = affines.apply_affine(affine, self.voxels)
        self.tree = spatial.cKDTree(self.points_mm, balanced_tree=False)
        self.vectors = velocity[:, *self.voxels.T].T @ self.to_ras.T
        self.speeds = np.linalg.norm(self.vectors, axis=1)
        self.border_distances = np.minimum(self.voxels, self.shape - 1 - self.voxels)  # in voxels
        self.depths_mm = self._compute_depths()
        self.labels = np.zeros(len(self), int)
        if labels is not None and np.count_nonzero(np.unique(labels[lumen])) > 1:
            self.labels = labels[lumen].astype(int)
        self._neighbours = np.stack(
            [self._find_neighbours(offset) for offset in _NEIGHBOUR_OFFSETS], 1
        )

    def __len__(self) -> int:
        return len(self.voxels)

    def get_edges(self, indices: Indices) -> Indices:
        """Return the adjacent pairs among the sorted `indices`, as (2, count) positions in it."""
        neighbours = self._neighbours[indices]
        if len(indices) < len(self):
            neighbours = _find_sorted(indices, neighbours)
        is_edge = neighbours >= 0
        return np.stack([np.nonzero(is_edge)[0], neighbours[is_edge]])

    def _is_in_grid(self, offset: Indices) -> NDArray[np.bool_]:
        """Return whether each voxel's neighbour at `offset` is within the field of view."""
        limits = np.where(offset > 0, self.shape - 1, 0)
        is_inside = [self.voxels[:, axis] != limits[axis] for axis in np.flatnonzero(offset)]
        return np.asarray(np.all(is_inside, 0))

    def _find_neighbours(self, offset: Indices) -> Indices:
        """Return the row of each voxel's neighbour at `offset`, or -1 outside the lumen."""
        stride = offset @ [self.shape[1] * self.shape[2], self.shape[2], 1]
        rows = _find_sorted(self._flat_indices, self._flat_indices + stride)
        return np.where(self._is_in_grid(offset), rows, -1)

    def _compute_depths(self) -> Array:
        """Return the distance to the nearest voxel outside the lumen and in the field of view."""
        shell = []
        for offset in (*AXIS_OFFSETS, *-AXIS_OFFSETS):
            is_wall = self._is_in_grid(offset) & (self._find_neighbours(offset) < 0)
            shell.append(self.voxels[is_wall] + offset)
        shell_voxels = np.unique(np.concatenate(shell), axis=0)
        tree = spatial.cKDTree(affines.apply_affine(self.affine, shell_voxels), leafsize=32)
        depths_mm = tree.query(self.points_mm)[0]
        return np.asarray(np.minimum(depths_mm, self.shape @ self.spacing_mm))


def label_components(node_count: int, edges: Indices) -> Indices:
    """Return the connected component of each node, counted from 0."""
    adjacency = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (node_count,) * 2)
    return np.asarray(sparse.csgraph.connected_components(adjacency, directed=False)[1], np.intp)


def find_group_maxima(groups: Indices, values: Array) -> Indices:
    """Return the index of the largest value in each group, in the order of the groups."""
    order = np.lexsort((-values, groups))
    return np.asarray(order[np.diff(groups[order], prepend=-1) > 0])


def compute_group_means(groups: Indices, points: Array) -> Array:
    """Return the mean of the (count, 3) `points` in each group that is not empty."""
    counts = np.bincount(groups)
    sums = np.stack([np.bincount(groups, column) for column in points.T], 1)
    is_occupied = counts > 0
    means = sums[is_occupied] / counts[is_occupied, None]
    return np.asarray(means)


def _find_sorted(sorted_values: Indices, queries: Indices) -> Indices:
    positions = np.searchsorted(sorted_values, queries).clip(max=len(sorted_values) - 1)
    return np.where(sorted_values[positions] == queries, positions, -1)
