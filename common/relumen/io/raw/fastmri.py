"""fastMRI's HDF5 files: a stack of 2D slices without a position in the scanner."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relumen.data.kspace import RawMrSeries, check_size
from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.hdf5 import open_hdf5
from relumen.io.raw.ismrmrd import read_xml_header
from relumen.io.raw.measurement import (
    READOUT_DTYPE,
    Encoding,
    Indices,
    Measurement,
    ReadoutKind,
)
from relumen.io.raw.series import assemble_series
from relumen.io.raw.xml_header import parse_encoding

MAX_COMPRESSION_RATIO = 1000


def is_fastmri(file: Any) -> bool:
    """Return whether an open HDF5 file has the dataset `kspace`."""
    import h5py

    return isinstance(file.get("kspace"), h5py.Dataset)


def read_fastmri(path: Path) -> RawMrSeries:
    """Read `kspace`, which is (slice, coil, read, phase), or (slice, read, phase) for one coil."""
    with _open_file(path) as file:
        kspace = file["kspace"]
        if kspace.dtype.kind != "c" or kspace.ndim not in (3, 4):
            raise RelumenError(
                f"{path}: `kspace` must be complex and (slice, coil, read, phase), got "
                f"{kspace.dtype} of shape {kspace.shape}"
            )
        slice_count, *coil_axis, sample_count, line_count = kspace.shape
        coil_count = coil_axis[0] if coil_axis else 1
        check_size(coil_count, (sample_count, line_count, slice_count), path)
        if kspace.nbytes > MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise RelumenError(f"{path}: declares a `kspace` of {kspace.shape}, more than it holds")
        has_header = "ismrmrd_header" in file
        with prefix_errors(path):
            header = read_xml_header(file["ismrmrd_header"]) if has_header else None
            encoding = _create_encoding((sample_count, line_count, 1), header)
        lines = np.arange(line_count)
        if "mask" in file and file["mask"].size == line_count:
            lines = np.flatnonzero(file["mask"][()])
    readouts = np.zeros(slice_count * len(lines), READOUT_DTYPE)
    readouts["kind"] = ReadoutKind.IMAGING
    readouts["coil_count"] = coil_count
    readouts["sample_count"] = sample_count
    readouts["slice"] = np.repeat(np.arange(slice_count), len(lines))
    readouts["line"] = np.tile(lines, slice_count)
    measurement = Measurement(path, readouts, partial(_read_samples, path, readouts))
    series = assemble_series({"kspace": measurement}, encoding, is_compressed=True)
    return replace(series, has_spacing=has_header)


def _create_encoding(shape: tuple[int, ...], header: bytes | None) -> Encoding:
    """Crop the array's image to the header's matrix, as fastMRI's reference images do.

    Those are the inverse transform for every vendor, so the samples are never conjugated.
    """
    image_shape = shape
    spacing_mm = np.ones(3)
    if header is not None:
        declared = parse_encoding(header)
        image_shape = tuple(map(min, declared.image_shape, shape))
        spacing_mm = declared.spacing_mm * np.array(declared.grid_shape) / np.array(shape)
    return Encoding(shape, shape, image_shape, spacing_mm, centres=(shape[1] // 2, 0))


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    with open_hdf5(path) as file, wrap_errors(f"{path}: truncated, damaged or not a fastMRI file"):
        yield file


def _read_samples(
    path: Path, readouts: NDArray[np.void], indices: Indices
) -> Iterator[NDArray[np.complex64]]:
    selected = readouts[indices]
    with _open_file(path) as file:
        for slice_index in np.unique(selected["slice"]):
            kspace = file["kspace"][slice_index].astype(np.complex64, copy=False)
            kspace = kspace.reshape(-1, *kspace.shape[-2:])
            for line in selected["line"][selected["slice"] == slice_index]:
                yield kspace[:, :, line]
