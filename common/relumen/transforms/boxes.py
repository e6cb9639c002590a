"""Cropping and zero-padding of volumes."""

from collections.abc import Sequence

from torch import Tensor


def crop_or_pad(volume: Tensor, corner: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """Crop the last three axes to `sizes` from `corner`, with zeros outside `volume`."""
    cropped = volume.new_zeros(*volume.shape[:-3], *sizes)
    source = []
    target = []
    for start, size, limit in zip(corner, sizes, volume.shape[-3:], strict=True):
        source_start = max(start, 0)
        source_stop = max(source_start, min(start + size, limit))
        source.append(slice(source_start, source_stop))
        target.append(slice(source_start - start, source_stop - start))
    cropped[..., target[0], target[1], target[2]] = volume[..., source[0], source[1], source[2]]
    return cropped
