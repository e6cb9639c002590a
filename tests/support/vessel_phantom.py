"""Tubes with known centrelines and radii, sampled on any grid."""

import nibabel
import numpy as np

JUNCTION_MM = np.array([3.0, -2.0, 5.0])
ENDPOINTS_MM = JUNCTION_MM + np.array([[1, 2, -13], [11, 3, 6], [-7, -6, 7]])
RADII_MM = (2.0, 1.5, 1.2)


def create_affine(shape, spacing_mm, directions):
    """Return the affine of a grid that is centred on the junction."""
    matrix = directions * spacing_mm
    return nibabel.affines.from_matvec(matrix, JUNCTION_MM - matrix @ np.array(shape) / 2)


def compute_distances(points_mm, endpoint_mm):
    """Return each point's distance to the segment from the junction to `endpoint_mm`."""
    axis = endpoint_mm - JUNCTION_MM
    offsets = points_mm - JUNCTION_MM
    fractions = (offsets @ axis / (axis @ axis)).clip(0, 1)
    return np.linalg.norm(offsets - fractions[..., None] * axis, axis=-1)


def sample_bifurcation(shape, affine, branches=(0, 1, 2)):
    """Return an angiogram with tissue at 100 and vessels at 500, and its exact vessel mask."""
    points_mm = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    depths_mm = np.max(
        [RADII_MM[index] - compute_distances(points_mm, ENDPOINTS_MM[index]) for index in branches],
        axis=0,
    )
    return (100 + 400 * (depths_mm / 0.6 + 0.5).clip(0, 1)).astype("f4"), depths_mm > 0
