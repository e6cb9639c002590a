"""Signed distance fields of vessels, as unions of spheres along their centrelines."""

import numpy as np
from numpy.typing import NDArray

MAX_DISTANCE_VOXELS = 4.0  # outside a surface; larger distances are clamped to it


def rasterise_spheres(spheres: NDArray[np.float64], size: int) -> NDArray[np.float32]:
    """Return the depth below the surface of `spheres`, rows of (x, y, z, radius), periodically."""
    depth = np.full((size,) * 3, -MAX_DISTANCE_VOXELS, np.float32)
    for *centre, radius in spheres:
        offsets = (np.arange(size) - np.array(centre)[:, None] + size / 2) % size - size / 2
        roi = np.ix_(*(np.abs(offsets) < radius + MAX_DISTANCE_VOXELS))
        x, y, z = (offsets[axis][roi[axis]] for axis in range(3))
        depth[roi] = np.maximum(depth[roi], radius - np.sqrt(x**2 + y**2 + z**2))
    return depth
