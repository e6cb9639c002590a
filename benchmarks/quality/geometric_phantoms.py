"""Geometric PET phantoms and their scans, made without the training simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.types import Float64Array
from relumen.data.volume import create_volume
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.simulation.pet_counts import simulate_pet_acquisition
from relumen.transforms.filters import FWHM_SIGMAS

SPHERE_DIAMETERS_MM = (10, 13, 17, 22, 28, 37)
RESOLUTION_MM = 5.0
_NOISE_FREE_COUNTS = 1e13
_CLINICAL_FILTER_MM = 4.0


@dataclass(frozen=True)
class PhantomGrid:
    """A grid of cubic voxels, centred on the origin, whose third axis is the scanner's."""

    size_mm: Sequence[float]
    voxel_mm: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(round(size / self.voxel_mm) | 1 for size in self.size_mm)

    def make_sphere(self, centre_mm: Sequence[float], diameter_mm: float) -> Float64Array:
        """Return each voxel's fraction inside the sphere. An (x, y) centre gives a cylinder."""
        axes = np.ix_(*((np.arange(size) - size // 2) * self.voxel_mm for size in self.shape))
        squared_distance = sum(
            (axis - centre) ** 2 for axis, centre in zip(axes, centre_mm, strict=False)
        )
        fraction = ((diameter_mm / 2 - np.sqrt(squared_distance)) / self.voxel_mm + 0.5).clip(0, 1)
        return np.broadcast_to(fraction, self.shape).copy()

    def blur(self, images: Float64Array, fwhm_mm: float = RESOLUTION_MM) -> Float64Array:
        sigma = fwhm_mm / FWHM_SIGMAS / self.voxel_mm
        return np.asarray(ndimage.gaussian_filter(images, sigma, axes=(-3, -2, -1)))

    def to_volume(self, images: Float64Array) -> MetaTensor:
        """Convert one image or several to (frames, x, y, z)."""
        origin_mm = -self.voxel_mm * (np.array(self.shape) // 2)
        affine = affines.from_matvec(self.voxel_mm * np.eye(3), origin_mm)
        return create_volume(images.reshape(-1, *self.shape), affine)

    def simulate_acquisition(
        self, frames: Float64Array, counts: float, seed: int
    ) -> PetAcquisition:
        volume = self.to_volume(frames)
        return simulate_pet_acquisition(
            volume, [1.0] * len(volume), counts, np.random.default_rng(seed)
        )

    def reconstruct(self, acquisition: PetAcquisition) -> Float64Array:
        frames = PetFrames.from_input(acquisition, 3, torch.device("cpu"))
        return self.crop((frames.images * frames.unit_factors).numpy())

    def crop(self, images: NDArray[np.floating]) -> Float64Array:
        """Remove the planes that a scanner's grid has beyond this one."""
        x, y, z = self.shape
        return images[..., :x, :y, :z].astype(float)

    def simulate_clinical_image(
        self,
        activity: Float64Array,
        background: NDArray[np.bool_],
        noise_fraction: float,
        seed: int,
    ) -> tuple[Float64Array, Float64Array]:
        """Return a filtered OSEM image with this relative noise in `background`, and without."""

        def simulate(counts: float) -> Float64Array:
            image = self.reconstruct(self.simulate_acquisition(activity, counts, seed))[0]
            return self.blur(image, _CLINICAL_FILTER_MM)

        noise_free = simulate(_NOISE_FREE_COUNTS)
        calibration_counts = 300 * activity.sum()
        calibration_noise = (simulate(calibration_counts) - noise_free)[background].std()
        calibration_fraction = calibration_noise / noise_free[background].mean()
        return simulate(
            calibration_counts * (calibration_fraction / noise_fraction) ** 2
        ), noise_free


def make_sphere_phantom(
    grid: PhantomGrid, contrast: float
) -> tuple[Float64Array, list[Float64Array]]:
    """Return a 200 mm cylinder of activity 1 with six spheres of `contrast`, and each sphere."""
    angles = np.arange(len(SPHERE_DIAMETERS_MM)) * np.pi / 3 + 0.2
    spheres = [
        grid.make_sphere((57 * np.cos(angle), 57 * np.sin(angle), 0.7), diameter_mm)
        for angle, diameter_mm in zip(angles, SPHERE_DIAMETERS_MM, strict=True)
    ]
    return grid.make_sphere((0, 0), 200) + (contrast - 1) * np.sum(spheres, 0), spheres


def add_correlated_noise(images: Float64Array, noise_fraction: float, seed: int) -> Float64Array:
    """Add Gaussian noise of variance `noise_fraction**2 * images`, correlated over a voxel."""
    white = np.random.default_rng(seed).standard_normal(images.shape)
    noise = ndimage.gaussian_filter(white, 0.6, axes=(-3, -2, -1))
    return np.asarray((images + noise_fraction * np.sqrt(images) * noise / noise.std()).clip(0))
