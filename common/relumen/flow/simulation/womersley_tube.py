"""Womersley's flow in a straight tube, averaged over voxels: a phantom with an exact solution."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relumen.data.types import Float64Array
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.flow.simulation.vessel_geometry import normalise_vectors

_SUBSAMPLE_COUNT = 3  # per voxel and axis


@dataclass(frozen=True)
class WomersleyTube:
    """A straight tube in a cube of `size` voxels. All lengths are in voxels."""

    size: int
    centre: Float64Array
    axis: Float64Array
    radius: float

    def compute_distances(self, subsample_count: int = 1) -> Float64Array:
        """Return the distance to the centreline, at `subsample_count` points per voxel and axis."""
        steps = (np.arange(self.size * subsample_count) + 0.5) / subsample_count - 0.5
        points = np.stack(
            np.meshgrid(*(steps - coordinate for coordinate in self.centre), indexing="ij"), -1
        )
        return np.asarray(np.linalg.norm(np.cross(points, normalise_vectors(self.axis)), axis=-1))

    def compute_flow(
        self, waveform: InflowWaveform, phase: float, alpha: float
    ) -> tuple[Tensor, Tensor]:
        """Return the velocity (3, x, y, z) in `waveform` units and lumen fraction (1, x, y, z)."""
        relative_radius = self.compute_distances(_SUBSAMPLE_COUNT) / self.radius
        radii = np.linspace(0, 1, 256)
        speed = np.interp(
            relative_radius,
            radii,
            waveform.compute_womersley_profile(np.array([phase]), radii, alpha)[0],
        )
        samples = torch.from_numpy(np.stack([speed, relative_radius < 1])).float()
        mean_speed, lumen = functional.avg_pool3d(samples, _SUBSAMPLE_COUNT)
        axis = torch.from_numpy(normalise_vectors(self.axis)).float()
        return axis.view(3, 1, 1, 1) * mean_speed * (lumen > 0), lumen[None]
