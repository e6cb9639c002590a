"""The velocity on a mesh, averaged over the voxels of a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLES_PER_AXIS = 3  # per voxel
_MAX_SAMPLES_PER_SLAB = 2**25


@dataclass(frozen=True)
class MeshField:
    """A VTK mesh whose only array is the velocity `name`, as point or cell data."""

    mesh: Any
    name: str

    @property
    def bounds(self) -> NDArray[np.float64]:
        """The minimum and the maximum coordinates, shaped (2, 3)."""
        return np.reshape(self.mesh.GetBounds(), (3, 2)).T

    def compute_voxel_means(
        self, origin: NDArray[np.float64], spacing: NDArray[np.float64], shape: Sequence[int]
    ) -> NDArray[np.float32]:
        """Compute each voxel's mean velocity and its fraction inside the mesh, as (4, x, y, z)."""
        slab_depth = max(1, _MAX_SAMPLES_PER_SLAB // (_SAMPLES_PER_AXIS**3 * shape[0] * shape[1]))
        slabs = [
            self._compute_slab_means(
                origin + spacing * [0, 0, z], spacing, (*shape[:2], min(slab_depth, shape[2] - z))
            )
            for z in range(0, shape[2], slab_depth)
        ]
        return np.concatenate(slabs, -1)

    def _compute_slab_means(
        self, origin: NDArray[np.float64], spacing: NDArray[np.float64], shape: Sequence[int]
    ) -> NDArray[np.float32]:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkCommonDataModel import vtkImageData
        from vtkmodules.vtkFiltersCore import vtkProbeFilter

        samples = vtkImageData()
        probe = vtkProbeFilter()
        samples.SetDimensions(*(_SAMPLES_PER_AXIS * size for size in shape))
        samples.SetSpacing(*spacing / _SAMPLES_PER_AXIS)
        samples.SetOrigin(*origin - spacing * (1 - 1 / _SAMPLES_PER_AXIS) / 2)
        probe.SetInputData(samples)
        probe.SetSourceData(self.mesh)
        probe.Update()
        point_data = probe.GetOutput().GetPointData()
        block_shape = [count for size in shape[::-1] for count in (size, _SAMPLES_PER_AXIS)]
        means = [
            vtk_to_numpy(point_data.GetArray(name))
            .reshape(*block_shape, -1)
            .mean((1, 3, 5), np.float32)
            .T
            for name in (self.name, probe.GetValidPointMaskArrayName())
        ]
        return np.concatenate(means)
