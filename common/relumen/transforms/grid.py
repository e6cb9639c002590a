"""Interpolation of volumes at world coordinates, and on other grids."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from relumen.data.types import Float64Array


@dataclass(frozen=True)
class Grid:
    """A voxel grid, with the `affine` that maps its indices to millimetres."""

    shape: tuple[int, ...]
    affine: Float64Array

    def transform(self, transform: Float64Array) -> "Grid":
        return Grid(self.shape, transform @ self.affine)

    def double_resolution(self) -> "Grid":
        return Grid(tuple(2 * size for size in self.shape), self.affine / [2, 2, 2, 1])

    def to_voxel_coordinates(self, positions_mm: Float64Array) -> Float64Array:
        return np.asarray(affines.apply_affine(np.linalg.inv(self.affine), positions_mm))

    def resample(
        self, volume: MetaTensor, order: int = 1, boundary_mode: str = "nearest"
    ) -> Tensor:
        """Interpolate `volume` on this grid; `boundary_mode` is a SciPy boundary mode."""
        if not volume.any():
            return torch.zeros(self.shape)
        matrix = np.linalg.inv(volume.affine.numpy()) @ self.affine
        return torch.from_numpy(
            ndimage.affine_transform(
                volume.numpy(), matrix, output_shape=self.shape, order=order, mode=boundary_mode
            )
        )


def interpolate_at(
    volume: MetaTensor, positions_mm: Float64Array, order: int = 0, boundary_mode: str = "nearest"
) -> NDArray[np.float32]:
    """Interpolate `volume` at `positions_mm` (points, 3), with a SciPy `boundary_mode`."""
    values = volume.as_tensor().numpy()  # MetaTensor's methods cost more than the lookup
    indices = Grid(values.shape, volume.affine.numpy()).to_voxel_coordinates(positions_mm)
    return np.asarray(ndimage.map_coordinates(values, indices.T, order=order, mode=boundary_mode))
