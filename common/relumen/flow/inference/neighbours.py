"""Neighbourhoods of the voxels of a mask."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def dilate_mask(mask: Mask, radius: int = 1) -> Mask:
    """Dilate by a cube of 2 `radius` + 1 voxels, far faster than `scipy.ndimage` does."""
    mask = mask.copy()
    for axis in range(3):
        view = np.moveaxis(mask, axis, 0)
        for _ in range(radius):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return mask


def find_neighbours(
    voxels: NDArray[np.intp], shape: tuple[int, ...], axis: int, step: int
) -> NDArray[np.intp]:
    """Return the flat index `step` voxels along `axis`, or the voxel's index at a face."""
    stride = int(np.prod(shape[axis + 1 :]))
    position = voxels // stride % shape[axis] + step
    return np.where((position >= 0) & (position < shape[axis]), voxels + step * stride, voxels)


def find_edges(mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the face-adjacent pairs (2, edge_count) of `flatnonzero(mask)`, and their axes."""
    voxels = np.flatnonzero(mask)
    edges = []
    for axis in range(3):
        neighbours = find_neighbours(voxels, mask.shape, axis, 1)
        first = np.flatnonzero(mask.ravel()[neighbours] & (neighbours != voxels))
        edges.append(np.stack([first, np.searchsorted(voxels, neighbours[first])]))
    return np.concatenate(edges, 1), np.repeat(np.arange(3), [pairs.shape[1] for pairs in edges])
