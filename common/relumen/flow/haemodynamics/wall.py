"""The lumen's surface, and the shear on it."""

import numpy as np
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage, sparse

from relumen.data.types import Array
from relumen.data.volume import compute_bounding_box, get_axis_directions

SAMPLE_DEPTHS_VOXELS = np.arange(0, 3.1, 0.5)  # in voxels
_BLUR_STD_VOXELS = 0.5  # of a voxel's mean, sampled by trilinear interpolation
_SLIP_PENALTY = 0.1
_NORMAL_SMOOTHING_STEPS = 3
_SHEAR_SMOOTHING_STEPS = 11  # a standard deviation of about two voxels


class WallSurface:
    """Triangulates the 0.5 isosurface of the lumen fraction `lumen` (x, y, z).

    `points_mm` and the inward `normals` are in RAS.
    """

    def __init__(self, lumen: Array, affine: NDArray[np.float64]) -> None:
        voxels, self.faces = _extract_surface(lumen)
        self.points_mm = affines.apply_affine(affine, voxels)
        if np.linalg.det(affine) > 0:
            self.faces = self.faces[:, ::-1]  # so that they face outward on any grid
        a, b, c = self.points_mm[self.faces.T]
        area_vectors = np.cross(b - a, c - a) / 2
        incidence = sparse.csr_array(
            (np.ones(self.faces.size), (self.faces.ravel(), np.arange(self.faces.size) // 3)),
            shape=(len(voxels), len(self.faces)),
        )
        self.areas_mm2 = incidence @ np.linalg.norm(area_vectors, axis=1) / 3
        neighbours = (incidence @ incidence.T).sign()
        normalisation = sparse.diags_array(1 / neighbours.sum(1))
        self._averaging_operator = (normalisation @ neighbours).astype("f4")
        inward_vectors = self._smooth_vectors(incidence @ -area_vectors, _NORMAL_SMOOTHING_STEPS)
        lengths = np.linalg.norm(inward_vectors, axis=1, keepdims=True)
        self.normals = inward_vectors / lengths.clip(1e-12)
        self._to_ras = get_axis_directions(affine)
        self._step_mm = np.linalg.norm(self.normals @ affine[:3, :3], axis=1)[:, None].clip(1e-6)
        steps = self._step_mm * self.normals @ np.linalg.inv(affine[:3, :3]).T
        self._slope_operator = _create_slope_operator(voxels, steps, lumen.shape)

    def compute_shear_pa(self, velocity: Array, viscosity_pa_s: float) -> Array:
        """Return the shear stress at each point in RAS, shaped (points, 3).

        On a static wall, the tangential strain rate is the velocity's slope along the normal.

        Args:
            velocity: Shaped (3, x, y, z), in m/s along the array's axes.
            viscosity_pa_s: The dynamic viscosity.
        """
        slopes = np.stack([self._slope_operator @ component.ravel() for component in velocity], 1)
        rates = self._smooth_vectors(1000 * slopes / self._step_mm, _SHEAR_SMOOTHING_STEPS)
        rates = rates @ self._to_ras.T
        normal_rates = (rates * self.normals).sum(1, keepdims=True)
        return np.asarray(viscosity_pa_s * (rates - normal_rates * self.normals), np.float32)

    def _smooth_vectors(self, vectors: Array, steps: int) -> Array:
        vectors = vectors.astype(np.float32)
        for _ in range(steps):
            vectors = self._averaging_operator @ vectors
        return vectors


def compute_oscillatory_index(mean_shear: Array, mean_magnitude: Array) -> Array:
    """Return the OSI: 0 where the shear has one direction, and 0.5 where its mean is zero."""
    ratio = np.divide(
        np.linalg.norm(mean_shear, axis=1),
        mean_magnitude,
        np.ones_like(mean_magnitude),
        where=mean_magnitude > 0,
    )
    return np.asarray((1 - ratio).clip(0) / 2)


def _extract_surface(lumen: Array) -> tuple[Array, NDArray[np.int32]]:
    from skimage.measure import marching_cubes

    if lumen.max() > 0.5:
        roi = compute_bounding_box(lumen > 0, 3)
        smoothed = ndimage.gaussian_filter(lumen[roi], 0.5, truncate=2)
        if smoothed.min() < 0.5 < smoothed.max():
            voxels, faces, *_ = marching_cubes(smoothed, 0.5)
            return voxels + np.array([axis_slice.start for axis_slice in roi]), faces
    return np.empty((0, 3)), np.empty((0, 3), np.int32)


def compute_slope_weights() -> Array:
    """Return weights from samples at `SAMPLE_DEPTHS_VOXELS` to a blurred cubic's wall slope.

    The cubic may have a small intercept, which tolerates a small error in the wall's position.
    """
    depths = np.arange(-4, 8, 0.02) + 0.01
    blur = np.exp(-(((SAMPLE_DEPTHS_VOXELS[:, None] - depths) / _BLUR_STD_VOXELS) ** 2) / 2)
    terms = blur @ ((depths > 0) * depths ** np.arange(4)[:, None]).T / blur.sum(1)[:, None]
    return np.linalg.solve(terms.T @ terms + np.diag([_SLIP_PENALTY, 0, 0, 0]), terms.T)[1]  # type: ignore[no-any-return]


def _create_slope_operator(voxels: Array, steps: Array, shape: tuple[int, ...]) -> sparse.csr_array:
    """Create the matrix from a flattened component to its slope at each point, per step."""
    positions = (voxels[:, None] + SAMPLE_DEPTHS_VOXELS[:, None] * steps[:, None]).astype(
        np.float32
    )
    columns = np.zeros((*positions.shape[:2], 1), np.int32)
    weights = compute_slope_weights().astype(np.float32)[:, None]
    for coordinates, size in zip(np.moveaxis(positions, 2, 0)[..., None], shape, strict=True):
        coordinates = coordinates.clip(0, size - 1)
        lower_indices = coordinates.astype(np.int32).clip(0, size - 2)
        alpha = coordinates - lower_indices.astype(np.float32)
        columns = columns * size + lower_indices
        columns = np.concatenate([columns, columns + 1], -1)
        weights = np.concatenate([weights * (1 - alpha), weights * alpha], -1)
    starts = np.arange(len(voxels) + 1, dtype=np.int32) * (8 * len(SAMPLE_DEPTHS_VOXELS))
    return sparse.csr_array(
        (weights.ravel(), columns.ravel(), starts), shape=(len(voxels), np.prod(shape))
    )
