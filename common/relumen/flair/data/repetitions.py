"""Rigid alignment of repeated multi-slice scans, to a fraction of a pixel."""

from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from relumen.data.volume import get_spacing_mm

Array = NDArray[np.float64]

_BLUR_MM = 2.0  # in the slice plane; it keeps the fit from following the noise
_MAX_POINT_COUNT = 10_000
_HEAD_RADIUS_MM = 60.0  # scales rotations to be comparable with translations
_MAX_EVALUATIONS = 20


@dataclass(frozen=True)
class Motion:
    """The rigid motion of a head between two repetitions.

    Attributes:
        matrix: Maps millimetres in the fixed scan to the same anatomy in the moving scan.
        in_plane_mm: The head's RMS displacement within the slices.
        through_plane_mm: Its RMS displacement across the slices.
    """

    matrix: Array
    in_plane_mm: float
    through_plane_mm: float


def estimate_repetition_motion(moving: MetaTensor, fixed: MetaTensor) -> Motion:
    """Fit the motion between two scans on one grid, whose last axis is the slice axis."""
    spacing_mm = np.array(get_spacing_mm(fixed))
    sigmas = [*(_BLUR_MM / spacing_mm[:2]), 0]
    fixed_blurred = ndimage.gaussian_filter(fixed.numpy(), sigmas, output=np.float64)
    moving_blurred = ndimage.gaussian_filter(moving.numpy(), sigmas, output=np.float64)
    coefficients = ndimage.spline_filter(moving_blurred, mode="mirror")

    head_mask = fixed_blurred > fixed_blurred.mean()
    head_mask[..., [0, -1]] = False  # motion takes the outer slices out of the field of view
    indices = np.argwhere(head_mask)
    indices = np.random.default_rng(0).permutation(indices)[:_MAX_POINT_COUNT]
    expected = fixed_blurred[*indices.T]
    affine = fixed.affine.numpy()
    points_mm = affines.apply_affine(affine, indices)
    centre_mm = points_mm.mean(0)

    def create_matrix(parameters: Array) -> Array:
        rotation = Rotation.from_rotvec(parameters[:3] / _HEAD_RADIUS_MM).as_matrix()
        translation_mm = centre_mm + parameters[3:] - rotation @ centre_mm
        return np.asarray(affines.from_matvec(rotation, translation_mm))

    def transform_indices(parameters: Array) -> Array:
        matrix = np.linalg.solve(affine, create_matrix(parameters))
        return np.asarray(affines.apply_affine(matrix, points_mm))

    def compute_residuals(parameters: Array) -> Array:
        coordinates = transform_indices(parameters).T
        actual = ndimage.map_coordinates(coefficients, coordinates, mode="mirror", prefilter=False)
        return np.asarray(actual / actual.mean() - expected / expected.mean())

    fit = optimize.least_squares(
        compute_residuals, np.zeros(6), ftol=1e-3, max_nfev=_MAX_EVALUATIONS
    )
    mean_squares = (((transform_indices(fit.x) - indices) * spacing_mm) ** 2).mean(0)
    return Motion(
        create_matrix(fit.x), float(mean_squares[:2].sum() ** 0.5), float(mean_squares[2] ** 0.5)
    )
