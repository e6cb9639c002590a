"""A vessel mask as a graph of centreline voxels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, spatial

from relumen.metrics.vessel_mask import MIN_SLICE_COUNT

FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)
_MIN_BRANCH_VOXELS = 5
Indices = NDArray[np.int64]


class VesselTree:
    """A graph of 26-connected centreline voxels. `edges` index the rows of `points`."""

    def __init__(self, mask: NDArray[np.bool_], spacing_mm: Sequence[float] = (1, 1, 1)) -> None:
        from skimage.morphology import skeletonize

        self.mask = mask
        self.spacing_mm = np.asarray(spacing_mm, float)
        self.points: Indices = _restore_missing_components(
            np.argwhere(skeletonize(np.pad(mask, 1))) - 1, mask
        )
        self.edges: Indices = spatial.KDTree(self.points).query_pairs(1.8, output_type="ndarray")

    def label_components(self, is_selected: NDArray[np.bool_]) -> Indices:
        """Label the connected components of the points in `is_selected`; other points get -1."""
        first, second = self.edges[is_selected[self.edges].all(1)].T
        graph = sparse.coo_array((np.ones(len(first)), (first, second)), (len(is_selected),) * 2)
        labels: Indices = sparse.csgraph.connected_components(graph, directed=False)[1]
        return np.where(is_selected, labels, -1)

    @cached_property
    def degrees(self) -> Indices:
        """Each point's number of adjacent points."""
        return np.bincount(self.edges.ravel(), minlength=len(self.points))

    @cached_property
    def branches(self) -> Indices:
        """Each point's branch, counted from 0; -1 at junctions and on stubs."""
        labels = self.label_components(self.degrees <= 2)
        is_long = (labels >= 0) & (np.bincount(labels + 1)[labels + 1] >= _MIN_BRANCH_VOXELS)
        padded_labels: Indices = np.append(np.where(is_long, labels, -1), [-1])
        return np.unique(padded_labels, return_inverse=True)[1][:-1] - 1

    @cached_property
    def radii_mm(self) -> NDArray[np.float64]:
        """Each point's distance to the nearest voxel outside the mask; in-plane for thin slabs."""
        margins = np.where(np.less(self.mask.shape, MIN_SLICE_COUNT), 0, 1)
        padded = np.pad(self.mask, np.c_[margins, margins])
        background_shell = np.argwhere(ndimage.maximum_filter(padded, 3) & ~padded) - margins
        radii, _ = spatial.KDTree(background_shell * self.spacing_mm).query(
            self.points * self.spacing_mm
        )
        return np.asarray(radii)


def _restore_missing_components(points: Indices, mask: NDArray[np.bool_]) -> Indices:
    """Add one voxel for each small, symmetric component that thinning has removed entirely."""
    labels, _ = ndimage.label(mask, FULL_CONNECTIVITY)
    voxels = np.argwhere(mask)
    component_labels, first_indices = np.unique(labels[mask], return_index=True)
    return np.vstack([points, voxels[first_indices[~np.isin(component_labels, labels[*points.T])]]])
