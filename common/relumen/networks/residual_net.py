"""A compact 3D residual network."""

import copy
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.networks.channels import to_channels_last
from relumen.networks.export import is_exporting
from relumen.networks.two_level_net import Block
from relumen.runtime.device import scale_tile_size

Box = tuple[slice, ...]
_BOX_SIZE_MULTIPLE = 4
_MIN_SLAB_PLANES = 3  # each slab is copied with two more


class ResidualNet(nn.Module):
    """Maps a volume of any shape to one channel, which is initialised to zero.

    The receptive field has a radius of 1 + 2 * `blocks` voxels. A volume is streamed through the
    layers in slabs of about `slab_voxels`. That gives the full volume's result in little memory,
    without the repeated computation of overlapping tiles.
    """

    def __init__(
        self, in_channels: int, channels: int, blocks: int, slab_voxels: int = 100_000
    ) -> None:
        super().__init__()
        self.stem = nn.Conv3d(in_channels, channels, 3, padding=1)
        self.blocks = nn.Sequential(*(Block(channels) for _ in range(blocks)))
        self.head = nn.Conv3d(channels, 1, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.slab_voxels = slab_voxels

    def forward(self, volume: Tensor, foreground_mask: Tensor | None = None) -> Tensor:
        """Evaluate each slab in its bounding box of `foreground_mask` (x, y, z); the rest is 0."""
        max_voxels = scale_tile_size(self.slab_voxels, volume.device, gpu_gain=10)
        if is_exporting() or math.prod(volume.shape[2:]) <= max_voxels:
            full_result: Tensor = self.head(self.blocks(self.stem(to_channels_last(volume))))
            return full_result
        plane_count = max(_MIN_SLAB_PLANES, max_voxels // math.prod(volume.shape[3:]))
        if foreground_mask is None:
            foreground_mask = torch.ones(volume.shape[2:], dtype=torch.bool)
        boxes = [
            _compute_slab_box(foreground_mask, slice(x, x + plane_count))
            for x in range(0, len(foreground_mask), plane_count)
        ]
        slabs = convolve_slabs(self.stem, (volume[:, :, *box] for box in boxes), boxes)
        for block in self.blocks:
            assert isinstance(block, Block)
            slabs = _apply_block(block, slabs, boxes)
        result = torch.zeros_like(volume[:, :1], memory_format=torch.contiguous_format)
        for box, slab in zip(boxes, slabs, strict=True):
            result[:, :, *box] = self.head(slab)
        return result


def convolve_slabs(
    layer: nn.Conv3d, slabs: Iterable[Tensor], boxes: Sequence[Box]
) -> Iterator[Tensor]:
    """Apply a 3x3x3 `layer` to consecutive slabs along x, of a volume that is zero elsewhere."""
    layer = copy.copy(layer)  # shares the parameters
    layer.padding = (0, 1, 1)  # the neighbouring slabs give the planes along x
    previous: tuple[Tensor, Box] | None = None
    for current, following in itertools.pairwise(
        itertools.chain(zip(slabs, boxes, strict=True), [None])
    ):
        assert current is not None
        slab, box = current
        previous_plane = (
            _extract_plane(previous, -1, box) if previous else torch.zeros_like(slab[:, :, :1])
        )
        next_plane = (
            _extract_plane(following, 0, box) if following else torch.zeros_like(previous_plane)
        )
        window = torch.cat(
            [to_channels_last(previous_plane), slab, to_channels_last(next_plane)], 2
        )
        previous = slab[:, :, -1:].clone(), box
        yield layer(window)


def _apply_block(block: Block, slabs: Iterable[Tensor], boxes: Sequence[Box]) -> Iterator[Tensor]:
    skip_queue: deque[Tensor] = deque()

    def enqueue_skip(slab: Tensor) -> Tensor:
        skip_queue.append(slab)
        return slab

    hidden = map(torch.relu_, convolve_slabs(block.first, map(enqueue_skip, slabs), boxes))
    for residual in convolve_slabs(block.second, hidden, boxes):
        yield residual.add_(skip_queue.popleft())


def _extract_plane(neighbour: tuple[Tensor, Box], index: int, box: Box) -> Tensor:
    """Return plane `index` of a neighbouring slab, cropped or padded to `box`."""
    slab, (_, *neighbour_box) = neighbour
    axis_pairs = list(zip(neighbour_box, box[1:], strict=True))
    if any(a.stop <= b.start or b.stop <= a.start for a, b in axis_pairs):  # no overlap
        return slab.new_zeros(*slab.shape[:2], 1, *(axis.stop - axis.start for axis in box[1:]))
    padding = [(a.start - b.start, b.stop - a.stop) for a, b in axis_pairs]
    plane = slab[:, :, index].movedim(1, 3)
    return functional.pad(plane, [0, 0, *padding[1], *padding[0]]).movedim(3, 1)[:, :, None]


def _compute_slab_box(foreground_mask: Tensor, planes: slice) -> Box:
    """Bound the mask in `planes`. Sizes are rounded up, since each shape compiles a kernel."""
    occupied_mask = foreground_mask[planes].any(0)
    box = [planes]
    for axis, size in enumerate(occupied_mask.shape):
        indices = occupied_mask.any(1 - axis).nonzero().flatten().tolist() or [0]
        extent = indices[-1] + 1 - indices[0]
        box_size = min(size, math.ceil(extent / _BOX_SIZE_MULTIPLE) * _BOX_SIZE_MULTIPLE)
        start = min(indices[0], size - box_size)
        box.append(slice(start, start + box_size))
    return tuple(box)
