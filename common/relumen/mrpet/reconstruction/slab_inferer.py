"""Inference of the MR network on slabs along a fully sampled axis, as independent problems."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from relumen.mrpet.models.joint import CrossModalContext, JointNetwork
from relumen.mrpet.models.mr_data import MrData
from relumen.runtime.device import scale_tile_size


@dataclass
class SlabInferer(Inferer):
    """Splits a scan into slabs to limit memory. The fields are stored in each case's record.

    Args:
        slab_voxels: The maximum voxel count of a slab, before scaling to the device's memory.
        min_slab_planes: The lower bound of the maximum slab thickness, whatever `slab_voxels` is.
        halo: The number of context planes at each face of a slab.
    """

    slab_voxels: int = 1_500_000
    min_slab_planes: int = 40
    halo: int = 3

    def __call__(  # type: ignore[override]
        self,
        data: MrData,
        network: JointNetwork,
        super_resolve: bool = False,
        context: CrossModalContext | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return one scan's complex image, and if `super_resolve` its detail at twice the size."""
        shape = data.aliased.shape[1:]
        # The network was trained to super-resolve only in 3D.
        super_resolve = super_resolve and min(shape) > 1
        image = torch.zeros_like(data.aliased[0])
        detail = None
        if super_resolve:
            detail = torch.zeros([2 * size for size in shape], device=image.device)
        for start, stop in self._compute_slab_bounds(data):
            halo_start = max(0, start - self.halo)
            slab = data.select_slab(slice(halo_start, stop + self.halo))
            slab_context = context and context.restrict_to_slab(halo_start, slab)
            slab_image, slab_detail = network.reconstruct_mr(slab, super_resolve, slab_context)
            local_start = start - halo_start
            local_stop = stop - halo_start
            image[start:stop] = (slab_image * slab.phase)[0, local_start:local_stop]
            if detail is not None and slab_detail is not None:
                detail[2 * start : 2 * stop] = slab_detail[0, 2 * local_start : 2 * local_stop]
        return image, detail

    def _compute_slab_bounds(self, data: MrData) -> list[tuple[int, int]]:
        """Split the non-empty planes evenly, unless the first axis is undersampled."""
        (operator,) = data.operators
        non_empty_planes = data.phase[0].flatten(1).any(1).nonzero().flatten().tolist()
        if operator.mask.shape[0] > 1 or not non_empty_planes:
            return [(0, data.aliased.shape[1])]
        max_voxels = scale_tile_size(self.slab_voxels, data.aliased.device)
        max_planes = max(self.min_slab_planes, max_voxels // data.aliased[0, 0].numel())
        start = non_empty_planes[0]
        stop = non_empty_planes[-1] + 1
        slab_count = math.ceil((stop - start) / max_planes)
        edges = np.linspace(start, stop, slab_count + 1).round().astype(int)
        return list(itertools.pairwise(edges.tolist()))
