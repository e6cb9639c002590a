"""Reading the counts and acquisition metadata of one Interfile sinogram."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relumen.data.sinogram import ADDITIVE, ATTENUATION, NORMALISATION, Scanner, Sinogram
from relumen.errors import RelumenError, prefix_errors
from relumen.io.interfile.geometry import parse_scanner, sort_segments
from relumen.io.interfile.header import (
    RAS_SIGNS,
    Header,
    find_data_file,
    normalise_text,
    parse_axis_size,
    parse_finite,
    parse_positive,
)

MAX_BINS = 2**32
_NUMBER_FORMATS = {
    "float": "f",
    "shortfloat": "f",
    "longfloat": "f",
    "signedinteger": "i",
    "unsignedinteger": "u",
}
# Substrings of `applied corrections`. Subtracted randoms alone leave the scatter uncorrected.
_CORRECTION_KEYWORDS = {
    ATTENUATION: ("atten",),
    NORMALISATION: ("norm",),
    ADDITIVE: ("additive", "scatter"),
}


def read_interfile(path: Path) -> Sinogram:
    """Read the header at `path` and its data, with the segments sorted by ring difference."""
    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    with prefix_errors(path):
        header = Header(path)
        view_axis = _find_view_axis(header)
        scanner = parse_scanner(header, view_axis)
        frame_count = header.get("number of time frames", parse_axis_size, 1)
        if frame_count * math.prod(scanner.shape) > MAX_BINS:
            raise RelumenError(f"has more than {MAX_BINS:,} bins")
        orientation = header.get("patient orientation", normalise_text, "")
        rotation = header.get("patient rotation", normalise_text, "")
        return Sinogram(
            _read_counts(header, find_data_file(path), scanner, frame_count, view_axis),
            sort_segments(scanner),
            RAS_SIGNS.get((orientation, rotation)),
            durations_s=_parse_durations(header, frame_count),
            applied_corrections=_parse_applied_corrections(header),
            is_gated=header.get("type of data", normalise_text, "") == "gated",
        )


def _find_view_axis(header: Header) -> int:
    dimension_count = header.get("number of dimensions", int)
    labels = [header.get(f"matrix axis label [{axis}]", normalise_text) for axis in (2, 3)]
    if header.get("matrix axis label [5]", normalise_text, "") == "timingpositions":
        raise RelumenError(
            "has time-of-flight bins, which are not supported; sum them with STIR's SSRB"
        )
    if dimension_count != 4 or set(labels) != {"view", "axialcoordinate"}:
        raise RelumenError(
            "is not a sinogram of segments, views, planes and bins alone: `number of dimensions` "
            f"is {dimension_count}, and `matrix axis label [2]` and `[3]` are {labels!r:.100}"
        )
    return 2 + labels.index("view")


def _parse_durations(header: Header, frame_count: int) -> NDArray[np.float64] | None:
    keys = [f"image duration (sec)[{frame + 1}]" for frame in range(frame_count)]
    unindexed_s = header.get("image duration (sec)", parse_finite, 0.0) if frame_count == 1 else 0.0
    durations_s = np.array([header.get(key, parse_finite, unindexed_s) for key in keys])
    return durations_s if (durations_s > 0).all() else None


def _parse_applied_corrections(header: Header) -> tuple[str, ...]:
    text = header.get("applied corrections", normalise_text, "")
    return tuple(
        correction
        for correction, keywords in _CORRECTION_KEYWORDS.items()
        if any(keyword in text for keyword in keywords)
    )


def _parse_dtype(header: Header) -> np.dtype[np.generic]:
    is_little_endian = header.get("imagedata byte order", normalise_text, "") == "littleendian"
    kind = _NUMBER_FORMATS.get(header.get("number format", normalise_text), "?")
    code = f"{kind}{header.get('number of bytes per pixel', parse_axis_size)}"
    if code not in ("f4", "f8", "i1", "i2", "i4", "u1", "u2", "u4"):
        raise RelumenError("its `number format` and `number of bytes per pixel` are not supported")
    return np.dtype(("<" if is_little_endian else ">") + code)


def _parse_offsets(
    header: Header, data_path: Path, frame_count: int, frame_bytes: int
) -> list[int]:
    """Return the byte offset of each frame, checked against the size of `data_path`."""
    offsets = []
    next_offset = header.get("data offset in bytes", int, 0)
    for frame in range(frame_count):
        offsets.append(header.get(f"data offset in bytes[{frame + 1}]", int, next_offset))
        next_offset = offsets[-1] + frame_bytes
    actual_size = data_path.stat().st_size
    expected_size = max(offsets) + frame_bytes
    if actual_size != expected_size:
        raise RelumenError(
            f"declares {expected_size:,} bytes, but {data_path.name} has {actual_size:,}"
        )
    if min(offsets) < 0 or np.any(np.diff(sorted(offsets)) < frame_bytes):
        raise RelumenError(f"`data offset in bytes` must be >= 0 and {frame_bytes:,} bytes apart")
    return offsets


def _read_counts(
    header: Header, data_path: Path, scanner: Scanner, frame_count: int, view_axis: int
) -> NDArray[np.float32]:
    """Read data stored in the segment order of `scanner` into that of `sort_segments`."""
    dtype = _parse_dtype(header)
    bin_count = math.prod(scanner.shape)
    offsets = _parse_offsets(header, data_path, frame_count, bin_count * dtype.itemsize)
    counts = np.empty((frame_count, *scanner.shape), np.float32)
    sorted_slices = sort_segments(scanner).segment_slices
    for frame, offset in enumerate(offsets):
        stored = np.fromfile(data_path, dtype, bin_count, offset=offset).reshape(scanner.shape)
        for segment, planes in scanner.segment_slices.items():
            target = counts[frame, sorted_slices[segment]]
            if view_axis == 3:
                target = target.swapaxes(0, 1)
            target[:] = stored[planes].reshape(target.shape)
        counts[frame] *= header.get(f"image scaling factor[{frame + 1}]", parse_positive, 1.0)
    return counts
