"""Compressed HDF5 datasets that are mostly zero, written a frame at a time."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from isal import isal_zlib
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    import h5py

_CHUNK_SIZE = 32


def create_frames(
    group: "h5py.Group", name: str, shape: tuple[int, ...], dtype: DTypeLike
) -> "h5py.Dataset":
    """Create a chunked, compressed dataset of `shape` (frames, x, y, z[, components])."""
    chunks = (1, *(min(size, _CHUNK_SIZE) for size in shape[1:]))
    return group.create_dataset(name, shape, dtype, chunks=chunks, compression="gzip")


def write_frame(dataset: "h5py.Dataset", frame: int, values: NDArray[Any]) -> None:
    """Write a frame's non-zero chunks. Unwritten chunks are read as zeros."""
    for roi in iterate_chunks(dataset):
        if values[roi].any():
            write_chunk(dataset, frame, roi, values[roi])


def iterate_chunks(dataset: "h5py.Dataset") -> Iterator[tuple[slice, ...]]:
    """Iterate over the slices of each chunk within one frame."""
    axes = zip(dataset.shape[1:], dataset.chunks[1:], strict=True)
    return itertools.product(
        *(
            [slice(start, start + chunk_size) for start in range(0, size, chunk_size)]
            for size, chunk_size in axes
        )
    )


def write_chunk(
    dataset: "h5py.Dataset", frame: int, roi: tuple[slice, ...], values: NDArray[Any]
) -> None:
    """Compress and write one chunk. ISA-L deflates several times faster than HDF5's zlib."""
    chunk = np.zeros(dataset.chunks[1:], dataset.dtype)
    chunk[*map(slice, values.shape)] = values
    offsets = (frame, *(axis.start for axis in roi))
    dataset.id.write_direct_chunk(offsets, isal_zlib.compress(chunk.data, 1))
