"""An FDG-like brain and a NEMA-like body, built without the package's cohort generator."""

from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from nibabel import affines
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_multiotsu

WATER_PER_MM = 0.0096
BONE_PER_MM = 0.0140
LUNG_PER_MM = 0.0029
WHITE_MATTER_BQ_ML = 6000.0
BODY_BACKGROUND_BQ_ML = 5300.0
SPHERE_DIAMETERS_MM = (10, 13, 17, 22, 28, 37)
# Diameter in mm, and activity / white matter's.
BRAIN_LESIONS = ((10, 8.0), (14, 6.0), (20, 5.0), (12, 0.3), (22, 0.3))


@dataclass(frozen=True)
class Phantom:
    """Volumes (x, y, z) on one grid, before the scanner's blur."""

    activity_bq_ml: NDArray[np.float32]
    attenuation_per_mm: NDArray[np.float32]
    mask: NDArray[np.bool_]
    lesion_labels: NDArray[np.uint8]


@dataclass(frozen=True)
class Grid:
    """Voxels along the RAS axes, with the centre of the scanner at the origin."""

    shape: tuple[int, ...]
    affine: NDArray[np.float64]

    def get_coordinates(self) -> list[NDArray[np.float32]]:
        """Return x, y and z in mm, as arrays that broadcast to `shape`."""
        return [
            (indices * self.affine[axis, axis] + self.affine[axis, 3]).astype(np.float32)
            for axis, indices in enumerate(np.indices(self.shape, sparse=True))
        ]

    def rasterise_sphere(
        self, centre_mm: NDArray[np.float64], diameter_mm: float
    ) -> NDArray[np.bool_]:
        x, y, z = (c - float(o) for c, o in zip(self.get_coordinates(), centre_mm, strict=True))
        return np.asarray(x**2 + y**2 + z**2 < (diameter_mm / 2) ** 2)


def generate_brain(t1: MetaTensor, grid: Grid, rng: Generator) -> Phantom:
    """Assign grey : white : CSF = 4 : 1 : 0 to a skull-stripped T1, and insert `BRAIN_LESIONS`."""
    voxels = t1.numpy()
    t1_affine = t1.affine.numpy().copy()
    spacing_mm = affines.voxel_sizes(t1_affine)
    brain = ndimage.binary_fill_holes(voxels > 0)
    t1_affine[:3, 3] -= affines.apply_affine(t1_affine, np.argwhere(brain)).mean(0)
    smoothed = ndimage.gaussian_filter(voxels, 0.6 / spacing_mm)
    classes = np.digitize(smoothed[brain], threshold_multiotsu(smoothed[brain], 3))
    class_medians = [np.median(smoothed[brain][classes == index]) for index in range(3)]
    uptake = np.interp(smoothed, class_medians, [0, 4, 1]) * brain

    def resample(volume: NDArray[np.generic]) -> NDArray[np.float32]:
        matrix = np.linalg.inv(t1_affine) @ grid.affine
        resampled = ndimage.affine_transform(
            volume.astype(np.float32), matrix, output_shape=grid.shape, order=1
        )
        return np.asarray(resampled)

    mask = resample(brain) > 0.5
    distance_mm = ndimage.distance_transform_edt(~mask, affines.voxel_sizes(grid.affine))
    skull = (distance_mm > 2) & (distance_mm <= 8)
    scalp = (distance_mm > 8) & (distance_mm <= 13)
    activity = resample(uptake) + 0.1 * skull + 0.5 * scalp
    attenuation = np.where(skull, BONE_PER_MM, WATER_PER_MM) * (distance_mm <= 13)

    depth_mm = ndimage.distance_transform_edt(brain, spacing_mm)
    candidates_mm = affines.apply_affine(t1_affine, np.argwhere(depth_mm > 13))
    labels = np.zeros(grid.shape, np.uint8)
    for label, (diameter_mm, contrast) in enumerate(BRAIN_LESIONS, start=1):
        centre_mm = rng.choice(candidates_mm)
        candidates_mm = candidates_mm[np.linalg.norm(candidates_mm - centre_mm, axis=1) > 35]
        sphere = grid.rasterise_sphere(centre_mm, diameter_mm)
        activity[sphere] = contrast
        labels[sphere] = label
    activity_bq_ml = (WHITE_MATTER_BQ_ML * activity).astype(np.float32)
    return Phantom(activity_bq_ml, attenuation.astype(np.float32), mask, labels)


def generate_body(
    grid: Grid,
    rng: Generator,
    *,
    width_mm: float,
    height_mm: float,
    contrast: float,
    cold_sphere_count: int,
) -> Phantom:
    """Build a 150 mm long torso with a 50 mm lung insert and a ring of `SPHERE_DIAMETERS_MM`.

    Args:
        grid: The voxel grid.
        rng: Samples the ring's rotation and axial position.
        width_mm: The torso's size along x.
        height_mm: The torso's size along y.
        contrast: Activity of the hot spheres / that of the background.
        cold_sphere_count: The number of spheres without activity, from the largest.
    """
    x, y, z = grid.get_coordinates()
    # The anterior half is elliptical, and the posterior half is flatter.
    exponent = np.where(y > 0, 2, 4)
    section = np.abs(2 * x / width_mm) ** exponent + np.abs(2 * y / height_mm) ** exponent < 1
    mask = section & (np.abs(z) < 75)
    lung = mask & (np.hypot(x, y) < 25)
    activity = (mask & ~lung).astype(np.float32)
    labels = np.zeros(grid.shape, np.uint8)
    first_angle = rng.uniform(0, 2 * np.pi)
    z_mm = rng.uniform(-15, 15)
    for index, diameter_mm in enumerate(SPHERE_DIAMETERS_MM):
        angle = first_angle + index * np.pi / 3
        centre_mm = np.array([57.2 * np.cos(angle), 57.2 * np.sin(angle), z_mm])
        sphere = grid.rasterise_sphere(centre_mm, diameter_mm)
        is_cold = index >= len(SPHERE_DIAMETERS_MM) - cold_sphere_count
        activity[sphere] = 0 if is_cold else contrast
        labels[sphere] = index + 1
    attenuation = (np.where(lung, LUNG_PER_MM, WATER_PER_MM) * mask).astype(np.float32)
    return Phantom(BODY_BACKGROUND_BQ_ML * activity, attenuation, mask, labels)
