"""Running a convolutional network over a volume in tiles."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from monai.inferers import Inferer
from torch import Tensor

from relumen.runtime.device import scale_tile_size
from relumen.transforms.boxes import crop_or_pad

_MAX_TILES_PER_AXIS = 32


class _AxisSplit(NamedTuple):
    """A division of one axis: the size of its cores, and the sizes of their tiles."""

    core_size: int
    max_tile_size: int
    total_tile_size: int


class HaloInferer(Inferer):
    """Runs tiles with `halo` voxels of context around each core, and keeps only the cores.

    If `halo` covers the receptive field, the result equals that of the whole volume, at a far
    lower cost than blending overlaps. The output may be an integer factor larger than the input.

    Args:
        max_tile_voxels: The limit on a CPU. On a GPU it is scaled with the memory.
        halo: The context on each face, in voxels.
        step: The network's total stride. Tiles start at its multiples if `halo` is one.
    """

    def __init__(self, max_tile_voxels: int, halo: int, step: int = 1) -> None:
        self.max_tile_voxels = max_tile_voxels
        self.halo = halo
        self.step = step

    def __call__(
        self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any
    ) -> Tensor:
        shape = inputs.shape[2:]
        cores = self._plan_cores(shape, inputs.device)
        if len(cores) == 1:
            return network(inputs, *args, **kwargs)
        output = None
        for core in cores:
            tile = [slice(max(0, axis.start - self.halo), axis.stop + self.halo) for axis in core]
            tile_input = inputs[:, :, *tile]
            result = network(tile_input, *args, **kwargs)
            scale = result.shape[-1] // tile_input.shape[-1]
            if output is None:
                output_shape = [scale * size for size in shape]
                output = torch.empty(*result.shape[:2], *output_shape, device=result.device)
            core_in_tile = _scale_slices(core, scale, [axis.start for axis in tile])
            output[:, :, *_scale_slices(core, scale)] = result[:, :, *core_in_tile]
        assert output is not None
        return output

    def _plan_cores(self, shape: torch.Size, device: torch.device) -> list[tuple[slice, ...]]:
        """Choose the division that processes the fewest voxels, among those whose tiles fit."""
        max_voxels = scale_tile_size(self.max_tile_voxels, device)

        def compute_cost(splits: tuple[_AxisSplit, ...]) -> tuple[int, int]:
            excess = max(0, math.prod(split.max_tile_size for split in splits) - max_voxels)
            return excess, math.prod(split.total_tile_size for split in splits)

        best = min(itertools.product(*map(self._list_axis_splits, shape)), key=compute_cost)
        axis_cores = [
            [slice(start, min(start + core_size, size)) for start in range(0, size, core_size)]
            for size, (core_size, _, _) in zip(shape, best, strict=True)
        ]
        return list(itertools.product(*axis_cores))

    def _list_axis_splits(self, size: int) -> list[_AxisSplit]:
        tile_counts = range(1, _MAX_TILES_PER_AXIS + 1)
        splits = []
        for core_size in {self.step * math.ceil(size / n / self.step) for n in tile_counts}:
            tile_sizes = [
                min(size, start + core_size + self.halo) - max(0, start - self.halo)
                for start in range(0, size, core_size)
            ]
            splits.append(_AxisSplit(core_size, max(tile_sizes), sum(tile_sizes)))
        return sorted(splits, reverse=True)


class PatchInferer(Inferer):
    """Runs batches of zero-padded cubes, for a network that was trained on that size only.

    Args:
        side: The cubes' size in voxels. Records and configs use this name.
        margin: The voxels discarded from each face of a cube.
        batch_size: The number of cubes in one call.
    """

    def __init__(self, side: int, margin: int, batch_size: int = 8) -> None:
        self.side = side
        self.margin = margin
        self.batch_size = batch_size

    def __call__(
        self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any
    ) -> Tensor:
        (volume,) = inputs
        shape = volume.shape[1:]
        stride = self.side - 2 * self.margin
        corners = itertools.product(*(range(0, size, stride) for size in shape))
        output = None
        for batch in itertools.batched(corners, self.batch_size):
            patches = [
                crop_or_pad(volume, [index - self.margin for index in corner], [self.side] * 3)
                for corner in batch
            ]
            results = network(torch.stack(patches), *args, **kwargs)
            scale = results.shape[-1] // self.side
            if output is None:
                output = results.new_empty(len(results[0]), *(scale * size for size in shape))
            for corner, result in zip(batch, results, strict=True):
                core = [slice(index, index + stride) for index in corner]
                target = output[:, *_scale_slices(core, scale)]
                target.copy_(crop_or_pad(result, [scale * self.margin] * 3, target.shape[1:]))
        assert output is not None
        return output[None]


def _scale_slices(
    slices: Sequence[slice], scale: int, origin: Sequence[int] = (0, 0, 0)
) -> list[slice]:
    """Convert `slices` to indices of an output that starts at `origin`, `scale` times finer."""
    return [
        slice(scale * (axis.start - start), scale * (axis.stop - start))
        for axis, start in zip(slices, origin, strict=True)
    ]
