"""Siemens twix (`meas.dat`) files of software VB and later, parsed by twixtools."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from relumen.data.kspace import RawMrSeries
from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.raw.measurement import (
    COUNTERS,
    READOUT_DTYPE,
    Encoding,
    Indices,
    Measurement,
    ReadoutKind,
    create_encoding,
)
from relumen.io.raw.series import assemble_series, select_measurement

MDH_COUNTERS = dict(
    zip(COUNTERS, ("Lin", "Par", "Sli", "Rep", "Ave", "Eco", "Phs", "Set"), strict=True)
)
IGNORED_FLAGS = (
    "RTFEEDBACK",
    "HPFEEDBACK",
    "REFPHASESTABSCAN",
    "PHASESTABSCAN",
    "PHASCOR",
    "RETRO_DUMMYSCAN",
    "noname60",
)
MIN_BLOCK_BYTES = 128
# Values of the protocol's enumerations.
CARTESIAN_TRAJECTORY = 1
DIMENSION_3D = 4
SEPARATE_REFERENCE_SCAN = 4


def is_twix(path: Path) -> bool:
    """Return whether the first protocol is at offset 0 (VB) or where the RAID table says (VD)."""
    with path.open("rb") as file:
        first_word, count, raid_offset = struct.unpack("<II8xQ", file.read(24).ljust(24, b"\0"))
        is_raid = first_word < 10_000 and 0 < count <= 64 and raid_offset < path.stat().st_size
        file.seek(raid_offset + 8 if is_raid else 8)
        return file.read(16).split(b"\0")[0] in (b"Config", b"Dicom", b"Meas", b"MeasYaps")


def read_twix(path: Path) -> RawMrSeries:
    """Read the last measurement that has imaging readouts."""
    if not is_twix(path):
        raise RelumenError(
            f"{path}: not a Siemens twix file: it has no protocol header. If siemens_to_ismrmrd "
            "can convert it, give the ISMRMRD file instead"
        )
    if find_spec("twixtools") is None:
        raise RelumenError(
            f"{path}: Siemens twix needs twixtools: pip install 'relumen[twix]', or convert the "
            "file with siemens_to_ismrmrd"
        )
    from twixtools.twixprot import parse_twix_hdr

    measurements = {}
    protocol_offsets = {}
    centres = {}
    with _open_file(path) as file, prefix_errors(path):
        is_raid, extents = _read_extents(file, path.stat().st_size)
        for number, (start, stop) in enumerate(extents, start=1):
            name = f"measurement {number}"
            blocks = list(_iterate_blocks(file, start, stop, is_raid))
            readouts = _convert_headers([header for _, header in blocks])
            offsets = np.array([offset for offset, _ in blocks], np.int64)
            read_samples = partial(_read_samples, path, offsets, is_raid)
            measurements[name] = Measurement(path, readouts, read_samples)
            protocol_offsets[name] = start
            for index in measurements[name].find_readouts(ReadoutKind.IMAGING)[:1]:
                centres[name] = (blocks[index][1].CenterLin, blocks[index][1].CenterPar)
        name = select_measurement(measurements)
        file.seek(protocol_offsets[name])
        encoding = replace(_parse_protocol(parse_twix_hdr(file)), centres=centres[name])
    return assemble_series(measurements, encoding)


@contextmanager
def _open_file(path: Path) -> Iterator[BinaryIO]:
    with wrap_errors(f"{path}: a truncated or damaged Siemens twix file"), path.open("rb") as file:
        yield file


def _read_extents(file: BinaryIO, file_size: int) -> tuple[bool, list[tuple[int, int]]]:
    """Return whether the file has a RAID table, and the byte range of each measurement."""
    from twixtools import hdr_def, helpers

    is_raid, count = helpers.idea_version_check(file)
    if not is_raid:
        return False, [(0, file_size)]
    entries = np.fromfile(file, hdr_def.MultiRaidFileHeader, 1)[0]["entry"][:count]
    # Some exports leave the length at 0.
    lengths = [int(entry["len_"]) or file_size - int(entry["off_"]) for entry in entries]
    extents = [(int(e["off_"]), int(e["off_"]) + n) for e, n in zip(entries, lengths, strict=True)]
    if (expected_size := max(stop for _, stop in extents)) > file_size:
        raise RelumenError(f"truncated: has {file_size:,} of {expected_size:,} bytes")
    return True, extents


def _iterate_blocks(
    file: BinaryIO, start: int, stop: int, is_raid: bool
) -> Iterator[tuple[int, Any]]:
    """Yield the offset and the header of each readout.

    `twixtools.read_twix` is not used: it requires a suffix, and continues after a damaged block.
    """
    from twixtools.mdb import Mdb

    file.seek(start)
    offset = start + int.from_bytes(file.read(4), "little")
    while offset + MIN_BLOCK_BYTES <= stop:
        file.seek(offset)
        block = Mdb(file, is_raid)
        if block.is_flag_set("ACQEND"):
            return
        if not MIN_BLOCK_BYTES <= int(block.dma_len) <= stop - offset:
            break
        if not block.is_flag_set("SYNCDATA"):
            yield offset, block.mdh
        offset += int(block.dma_len)
    if offset != stop:
        raise RelumenError(f"truncated or damaged: the readout at byte {offset:,} is incomplete")


def _convert_headers(headers: list[Any]) -> NDArray[np.void]:
    from twixtools.mdh_def import is_flag_set

    readouts = np.zeros(len(headers), READOUT_DTYPE)
    quaternions = np.zeros((len(headers), 4))
    for readout, quaternion, header in zip(readouts, quaternions, headers, strict=True):
        readout["kind"] = _classify_readout(header)
        readout["is_reversed"] = is_flag_set(header, "REFLECT")
        readout["coil_count"] = header.UsedChannels
        readout["sample_count"] = header.SamplesInScan
        readout["centre_sample"] = header.CenterCol
        readout["discard_pre"] = header.CutOff.Pre
        readout["discard_post"] = header.CutOff.Post
        counters = header.Counter
        for name, mdh_name in MDH_COUNTERS.items():
            readout[name] = getattr(counters, mdh_name)
        position = header.SliceData.SlicePos
        readout["position"] = position.Sag, position.Cor, position.Tra
        quaternion[:] = header.SliceData.Quaternion
    is_valid = np.isclose(np.linalg.norm(quaternions, axis=1), 1, atol=0.01)
    if is_valid.any():
        # The rotation's columns are phase, read and slice.
        rotations = Rotation.from_quat(quaternions[is_valid], scalar_first=True).as_matrix()
        readouts["directions"][is_valid] = rotations[:, :, [1, 0, 2]]
    return readouts


def _classify_readout(header: Any) -> ReadoutKind:
    from twixtools.mdh_def import is_flag_set

    if is_flag_set(header, "NOISEADJSCAN"):
        return ReadoutKind.NOISE
    if any(is_flag_set(header, flag) for flag in IGNORED_FLAGS):
        return ReadoutKind.IGNORED
    if is_flag_set(header, "PATREFSCAN") and not is_flag_set(header, "PATREFANDIMASCAN"):
        return ReadoutKind.CALIBRATION
    return ReadoutKind.IMAGING


def _parse_protocol(protocol: Mapping[str, Any]) -> Encoding:
    """Derive the encoding from the parameters that siemens_to_ismrmrd uses for its header."""
    get_number = partial(_get_number, protocol)
    if get_number("MeasYaps.sKSpace.ucTrajectory", 1) != CARTESIAN_TRAJECTORY:
        raise RelumenError("its trajectory (sKSpace.ucTrajectory) is not Cartesian")
    if get_number("MeasYaps.sSliceAcceleration.lMultiBandFactor", 1) > 1:
        raise RelumenError("simultaneous multi-slice (lMultiBandFactor > 1) is not supported")
    fov_names = ("dReadoutFOV", "dPhaseFOV", "dThickness")
    fov_mm = np.array([get_number(f"MeasYaps.sSliceArray.asSlice.0.{name}") for name in fov_names])
    oversampling = [
        get_number("Meas.flReadoutOSFactor", 2),
        1 + get_number("Config.phaseOversampling", 0),
        1 + get_number("MeasYaps.sKSpace.dSliceOversamplingForDialog", 0),
    ]
    column_count = get_number("MeasYaps.sKSpace.lBaseResolution")
    line_count = get_number("MeasYaps.sKSpace.lPhaseEncodingLines")
    encoded_matrix = np.array([column_count * oversampling[0], line_count, 1.0])
    image_matrix = np.array([column_count, round(column_count * fov_mm[1] / fov_mm[0]), 1.0])
    if get_number("MeasYaps.sKSpace.ucDimension", 2) == DIMENSION_3D:
        encoded_matrix[2] = get_number("MeasYaps.sKSpace.lPartitions")
        image_matrix[2] = get_number("MeasYaps.sKSpace.lImagesPerSlab")
    encoding = create_encoding(encoded_matrix, fov_mm * oversampling, image_matrix, fov_mm)
    is_separate = get_number("MeasYaps.sPat.ucRefScanMode", 1) == SEPARATE_REFERENCE_SCAN
    return replace(encoding, is_conjugated=True, has_separate_calibration=is_separate)


def _get_number(protocol: Mapping[str, Any], name: str, default: float | None = None) -> float:
    """Return the positive value at the dotted path `name`, or else `default`."""
    value: Any = protocol
    try:
        for key in name.split("."):
            value = value[int(key) if key.isdigit() else key]
        if 0 < float(value) < np.inf:
            return float(value)
    except (LookupError, TypeError, ValueError):
        pass
    if default is None:
        raise RelumenError(f"its protocol's {name} must be a number > 0")
    return default


def _read_samples(
    path: Path, offsets: NDArray[np.int64], is_raid: bool, indices: Indices
) -> Iterator[NDArray[np.complex64]]:
    from twixtools.mdb import Mdb

    with _open_file(path) as file:
        for offset in offsets[indices].tolist():
            file.seek(offset)
            yield Mdb(file, is_raid).data
