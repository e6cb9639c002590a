"""Cartesian ISMRMRD files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relumen.data.kspace import RawMrSeries
from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.hdf5 import open_hdf5
from relumen.io.raw.measurement import READOUT_DTYPE, Indices, Measurement, ReadoutKind, Readouts
from relumen.io.raw.series import assemble_series, select_measurement
from relumen.io.raw.xml_header import parse_encoding

IGNORED_FLAGS = (
    "NAVIGATION_DATA",
    "PHASECORR_DATA",
    "HPFEEDBACK_DATA",
    "DUMMYSCAN_DATA",
    "RTFEEDBACK_DATA",
    "SURFACECOILCORRECTIONSCAN_DATA",
    "PHASE_STABILIZATION_REFERENCE",
    "PHASE_STABILIZATION",
)
HEADER_FIELDS = {
    "coil_count": "active_channels",
    "sample_count": "number_of_samples",
    "centre_sample": "center_sample",
    "discard_pre": "discard_pre",
    "discard_post": "discard_post",
    "position": "position",
}
READOUTS_PER_CHUNK = 512
MIN_READOUT_BYTES = 32


def read_ismrmrd(path: Path) -> RawMrSeries:
    """Read the last measurement that has imaging readouts."""
    with _open_file(path) as file:
        names = find_measurement_groups(file)
        if not names:
            raise RelumenError(f"{path}: not ISMRMRD: no HDF5 group has both `xml` and `data`")
        with prefix_errors(path):
            headers = {name: _read_acquisition_headers(path, file[name]) for name in names}
            measurements = {
                name: Measurement(path, _convert_headers(table), partial(_read_samples, path, name))
                for name, table in headers.items()
            }
            name = select_measurement(measurements)
            xml_header = read_xml_header(file[name]["xml"])
            encoding_index = _ignore_other_encodings(
                measurements[name].readouts, headers[name]["encoding_space_ref"], xml_header
            )
            encoding = parse_encoding(xml_header, encoding_index)
    return assemble_series(measurements, encoding)


def find_measurement_groups(file: Any) -> list[str]:
    """Return the groups that hold a measurement, with `dataset_10` after `dataset_9`."""
    import h5py

    names = [
        name
        for name, item in file.items()
        if isinstance(item, h5py.Group) and "xml" in item and "data" in item
    ]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda match: match[0].zfill(20), name))


def read_xml_header(dataset: Any) -> bytes:
    """Read a scalar string or an array of one string."""
    value = dataset[0] if dataset.shape else dataset[()]
    return value.encode() if isinstance(value, str) else bytes(value)


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    with open_hdf5(path) as file, wrap_errors(f"{path}: truncated, damaged or not ISMRMRD"):
        yield file


def _read_acquisition_headers(path: Path, group: Any) -> NDArray[np.void]:
    records = group["data"]
    if len(records) * MIN_READOUT_BYTES > path.stat().st_size:
        raise RelumenError(f"declares {len(records):,} readouts, more than it can hold")
    return np.asarray(records.fields("head")[()])


def _convert_headers(headers: NDArray[np.void]) -> Readouts:
    readouts = np.zeros(len(headers), READOUT_DTYPE)
    for name, header_name in HEADER_FIELDS.items():
        readouts[name] = headers[header_name]
    for name in ("slice", "repetition", "average", "contrast", "phase", "set"):
        readouts[name] = headers["idx"][name]
    readouts["line"] = headers["idx"]["kspace_encode_step_1"]
    readouts["partition"] = headers["idx"]["kspace_encode_step_2"]
    directions = [headers[f"{axis}_dir"] for axis in ("read", "phase", "slice")]
    readouts["directions"] = np.stack(directions, -1)
    readouts["is_reversed"] = _has_any_flag(headers, "REVERSE")
    conditions = {
        ReadoutKind.NOISE: _has_any_flag(headers, "NOISE_MEASUREMENT"),
        ReadoutKind.IGNORED: _has_any_flag(headers, *IGNORED_FLAGS),
        ReadoutKind.IMAGING: _has_any_flag(headers, "PARALLEL_CALIBRATION_AND_IMAGING"),
        ReadoutKind.CALIBRATION: _has_any_flag(headers, "PARALLEL_CALIBRATION"),
    }
    readouts["kind"] = np.select(list(conditions.values()), list(conditions), ReadoutKind.IMAGING)
    return readouts


def _ignore_other_encodings(
    readouts: Readouts, encoding_indices: NDArray[np.uint16], xml_header: bytes
) -> int:
    """Return the first encoding space with imaging readouts, and ignore the others' readouts.

    Calibration readouts of another space remain if it has the same field of view.
    """
    kinds = readouts["kind"]
    imaging_index = int(encoding_indices[kinds == ReadoutKind.IMAGING].min())
    kinds[(kinds == ReadoutKind.IMAGING) & (encoding_indices != imaging_index)] = (
        ReadoutKind.IGNORED
    )
    is_calibration = kinds == ReadoutKind.CALIBRATION
    imaging_fov_mm = _get_encoded_fov(xml_header, imaging_index)
    for index in np.unique(encoding_indices[is_calibration]).tolist():
        try:
            is_usable = np.allclose(_get_encoded_fov(xml_header, index), imaging_fov_mm, rtol=0.01)
        except RelumenError:
            is_usable = False
        if not is_usable:
            kinds[is_calibration & (encoding_indices == index)] = ReadoutKind.IGNORED
    return imaging_index


def _get_encoded_fov(xml_header: bytes, encoding_index: int) -> NDArray[np.float64]:
    encoding = parse_encoding(xml_header, encoding_index)
    return np.asarray(encoding.spacing_mm * encoding.grid_shape)


def _read_samples(path: Path, group_name: str, indices: Indices) -> Iterator[NDArray[np.complex64]]:
    with _open_file(path) as file:
        records = file[group_name]["data"]
        for start in range(0, len(indices), READOUTS_PER_CHUNK):
            for record in records[indices[start : start + READOUTS_PER_CHUNK]]:
                shape = record["head"]["active_channels"], record["head"]["number_of_samples"]
                yield record["data"].view(np.complex64).reshape(shape)


def _has_any_flag(headers: NDArray[np.void], *names: str) -> NDArray[np.bool_]:
    import ismrmrd

    bits = sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names)
    return np.asarray(headers["flags"] & np.uint64(bits) != 0)
