"""The scanner geometry that an Interfile header states, or implies by the scanner's name."""

import math
from dataclasses import replace
from itertools import pairwise

from relumen.data.sinogram import Scanner, Segment
from relumen.errors import RelumenError
from relumen.io.interfile.header import (
    MAX_AXIS_SIZE,
    Header,
    normalise_text,
    parse_axis_size,
    parse_finite,
    parse_integers,
)
from relumen.io.interfile.scanner_models import ScannerModel, find_scanner_model

MAX_VOXELS = 2**27
MAX_RINGS_PER_COVERED_RING = 4  # STIR allows a sinogram to be trimmed axially
MAX_VOXEL_TO_BIN_RATIO = 4  # and its reciprocal; STIR's named scanners range from 0.31 to 2.04
MAX_ARC_CORRECTION_RATIO = 20  # of bin sizes after and before, and its reciprocal
DEFAULT_BIN_SIZE = "default bin size (cm)"
EFFECTIVE_BIN_SIZE = "effective central bin size (cm)"
_UNKNOWN_MODEL = ScannerModel(0, 0, 0, 0, 0, 0)


def parse_scanner(header: Header, view_axis: int) -> Scanner:
    """Build and validate the geometry, with the segments in the order of the data file.

    Args:
        header: The sinogram's header.
        view_axis: The header's index of the view axis, 2 or 3.
    """
    geometry_key = "scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)"
    if header.get(geometry_key, normalise_text, "cylindrical") != "cylindrical":
        raise RelumenError("is of a scanner that is not cylindrical")
    segments = _parse_segments(header, plane_axis=5 - view_axis)
    covered_ring_count = max(map(_count_covered_rings, segments))
    model = (
        find_scanner_model(header.get("originating system", str, ""), covered_ring_count)
        or find_scanner_model(header.get("scanner type", str, ""), covered_ring_count)
        or _UNKNOWN_MODEL
    )
    ring_count = _get_count(header, "number of rings", model.ring_count)
    _validate_ring_count(ring_count, segments, covered_ring_count, model)

    # As in STIR, a header without `applied corrections` is of arc-corrected data.
    corrections = header.get("applied corrections", normalise_text, "arccorrection")
    is_arc_corrected = "arccorrect" in corrections.replace("-", "")
    view_count = header.get(f"matrix size [{view_axis}]", parse_axis_size)
    detector_count = _get_count(
        header,
        "number of detectors per ring",
        model.detectors_per_ring or (2 * view_count if is_arc_corrected else 0),
    )
    diameter_mm = _get_length_mm(
        header, "inner ring diameter (cm)", model.inner_diameter_cm, range_cm=(1, 500)
    )
    depth_cm = header.get("average depth of interaction (cm)", parse_finite, -1.0)
    if depth_cm > 10:
        raise RelumenError(f"`average depth of interaction (cm)` must be <= 10, got {depth_cm:g}")
    radius_mm = diameter_mm / 2 + 10 * (model.interaction_depth_cm if depth_cm < 0 else depth_cm)
    voxel_mm, bin_mm = _parse_bin_sizes(
        header, model, is_arc_corrected, detected_bin_mm=math.pi * radius_mm / detector_count
    )
    scanner = Scanner(
        ring_count=ring_count,
        detectors_per_ring=detector_count,
        radius_mm=radius_mm,
        ring_spacing_mm=_get_length_mm(
            header, "distance between rings (cm)", model.ring_spacing_cm, range_cm=(0.01, 10)
        ),
        voxel_mm=voxel_mm,
        bin_mm=bin_mm,
        bin_count=header.get("matrix size [1]", parse_axis_size),
        view_count=view_count,
        segments=segments,
        # STIR does not take this one from the named model either.
        view_offset_rad=math.radians(header.get("view offset (degrees)", parse_finite, 0.0)),
    )
    _validate_field_of_view(scanner)
    return scanner


def sort_segments(scanner: Scanner) -> Scanner:
    """Order the segments by ring difference, so that files of any storage order match."""
    return replace(
        scanner, segments=tuple(sorted(scanner.segments, key=lambda s: s.min_ring_difference))
    )


def _parse_segments(header: Header, plane_axis: int) -> tuple[Segment, ...]:
    keys = (
        f"matrix size [{plane_axis}]",
        "minimum ring difference per segment",
        "maximum ring difference per segment",
    )
    columns = [header.get(key, parse_integers) for key in keys]
    if {len(column) for column in columns} != {header.get("matrix size [4]", parse_axis_size)}:
        raise RelumenError("its planes and ring differences are not given for each segment")
    segments = tuple(map(Segment, *columns))
    for segment in segments:
        is_ordered = (
            -MAX_AXIS_SIZE
            < segment.min_ring_difference
            <= segment.max_ring_difference
            < MAX_AXIS_SIZE
        )
        if not (is_ordered and 0 < segment.plane_count <= MAX_AXIS_SIZE):
            raise RelumenError(f"`{keys[0]}` and the ring differences give an invalid {segment}")
    ranges = sorted(
        (segment.min_ring_difference, segment.max_ring_difference) for segment in segments
    )
    for first, second in pairwise(ranges):
        if first[1] >= second[0]:
            raise RelumenError(f"the ring differences of segments {first} and {second} overlap")
    return segments


def _count_covered_rings(segment: Segment) -> float:
    if segment.min_ring_difference == segment.max_ring_difference:
        return segment.plane_count + abs(segment.min_ring_difference)
    return (segment.plane_count + 1) / 2 + max(
        segment.min_ring_difference, -segment.max_ring_difference, 0
    )


def _validate_ring_count(
    ring_count: int, segments: tuple[Segment, ...], covered_ring_count: float, model: ScannerModel
) -> None:
    max_difference = max(
        max(-segment.min_ring_difference, segment.max_ring_difference) for segment in segments
    )
    min_ring_count = max(math.floor(covered_ring_count), max_difference + 1)
    if ring_count < min_ring_count:
        raise RelumenError(
            f"its segments do not fit a scanner of {ring_count} rings: "
            f"`number of rings` must be >= {min_ring_count}"
        )
    if ring_count > max(MAX_RINGS_PER_COVERED_RING * covered_ring_count, model.ring_count):
        raise RelumenError(
            f"`number of rings` is {ring_count}, but its planes cover {covered_ring_count:g} rings"
        )


def _parse_bin_sizes(
    header: Header, model: ScannerModel, is_arc_corrected: bool, detected_bin_mm: float
) -> tuple[float, float | None]:
    """Return the in-plane voxel size, and the bin size if the data are arc-corrected, in mm."""
    default_mm = 10 * _get_positive(header, DEFAULT_BIN_SIZE, model.bin_size_cm)
    bin_mm = None
    if is_arc_corrected:
        effective_mm = 10 * _get_positive(header, EFFECTIVE_BIN_SIZE, 0)
        bin_mm = effective_mm or default_mm
        if not bin_mm:
            raise RelumenError(
                f"is arc-corrected, but has no `{EFFECTIVE_BIN_SIZE}` or `{DEFAULT_BIN_SIZE}` > 0"
            )
        key = EFFECTIVE_BIN_SIZE if effective_mm else DEFAULT_BIN_SIZE
        _validate_bin_size(key, bin_mm, detected_bin_mm, MAX_ARC_CORRECTION_RATIO)
    central_bin_mm = bin_mm or detected_bin_mm
    voxel_mm = default_mm or central_bin_mm
    _validate_bin_size(DEFAULT_BIN_SIZE, voxel_mm, central_bin_mm, MAX_VOXEL_TO_BIN_RATIO)
    return voxel_mm, bin_mm


def _validate_bin_size(key: str, size_mm: float, expected_mm: float, max_ratio: float) -> None:
    if not expected_mm / max_ratio <= size_mm <= expected_mm * max_ratio:
        raise RelumenError(
            f"`{key}` is {size_mm / 10:g}, but the rest of the geometry gives bins of "
            f"{expected_mm / 10:.3g} cm; they must agree within a factor of {max_ratio}"
        )


def _validate_field_of_view(scanner: Scanner) -> None:
    if scanner.bin_mm:
        max_bin_count = 1.2 * 2 * scanner.radius_mm / scanner.bin_mm
    else:
        max_bin_count = scanner.detectors_per_ring
    if scanner.bin_count > max_bin_count:
        raise RelumenError(
            f"its {scanner.bin_count} bins (`matrix size [1]`) are wider than its ring"
        )
    if math.prod(scanner.image_shape) > MAX_VOXELS:
        raise RelumenError(
            f"`{DEFAULT_BIN_SIZE}` and `number of rings` give an image of {scanner.image_shape}, "
            f"which is more than {MAX_VOXELS:,} voxels"
        )


def _get_positive(header: Header, key: str, default: float) -> float:
    """Return the value of `key`, or `default` if it is absent or <= 0, STIR's mark for unknown."""
    value = header.get(key, parse_finite, 0.0)
    return value if value > 0 else default


def _get_required(header: Header, key: str, model_value: float) -> float:
    if not (value := _get_positive(header, key, model_value)):
        raise RelumenError(f"has no `{key}` > 0, and `originating system` names no known scanner")
    return value


def _get_count(header: Header, key: str, model_value: int) -> int:
    value = _get_required(header, key, model_value)
    if value % 1 or value > MAX_AXIS_SIZE:
        raise RelumenError(f"`{key}` must be an integer <= {MAX_AXIS_SIZE}, got {value:g}")
    return int(value)


def _get_length_mm(
    header: Header, key: str, model_value_cm: float, range_cm: tuple[float, float]
) -> float:
    value_cm = _get_required(header, key, model_value_cm)
    if not range_cm[0] <= value_cm <= range_cm[1]:
        raise RelumenError(f"`{key}` must be from {range_cm[0]} to {range_cm[1]}, got {value_cm:g}")
    return 10 * value_cm
