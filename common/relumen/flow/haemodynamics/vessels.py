"""Vessels: the centreline segments that flow passes through, numbered downstream."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from relumen.data.types import Array
from relumen.errors import RelumenError
from relumen.flow.haemodynamics.centrelines import Segment, trace_segments
from relumen.flow.haemodynamics.sections import LumenSectioner, Section
from relumen.io.flow.planes import Plane

_MIN_LENGTH_VOXELS = 6
_MIN_ISOLATED_VOXEL_COUNT = 100  # a smaller lumen without junctions is probably noise
_JUNCTION_MARGIN_RADII = 1.5
_MAX_SECTION_COUNT = 7
_MIN_TANGENT_COSINE = 0.9
_MIN_TANGENT_LENGTH_RADII = 5.0  # the centreline of a shorter segment has no reliable direction
_MIN_ALIGNMENT = 0.4  # the flow through a section / the sum of the speeds in it
_MIN_SEGMENT_FRACTION = 0.75  # of a section's voxels; the others lie in adjoining segments


@dataclass(frozen=True)
class Vessel:
    """A segment that runs along its flow, with cross-sections away from its ends.

    Args:
        segment: The centreline, and the voxels.
        span_mm: The range of arc length that excludes the junctions and the open ends.
        sections: The cross-sections, downstream. Each normal points along the flow.
        section_positions_mm: The arc length at each of `sections`.
        main_index: The index of the section with the median flow, which is the vessel's plane.
        reference_flow_ml_s: The flow through that section, in the frame with the most flow.
    """

    segment: Segment
    span_mm: tuple[float, float]
    sections: Sequence[Section]
    section_positions_mm: Array
    main_index: int
    reference_flow_ml_s: float
    name: str = ""

    @property
    def section(self) -> Section:
        section = self.sections[self.main_index]
        return replace(section, plane=replace(section.plane, name=self.name))

    @property
    def diameter_mm(self) -> float:
        """The diameter of a circle with the median area of the sections."""
        return float(2 * np.sqrt(np.median([item.area_mm2 for item in self.sections]) / np.pi))

    def sample_positions(self, step_mm: float) -> Array:
        """Return arc lengths across `span_mm`, about `step_mm` apart."""
        start, stop = self.span_mm
        return np.linspace(start, stop, 1 + max(1, round((stop - start) / step_mm)))


@dataclass(frozen=True)
class Junction:
    """Where vessels meet. `inlets` and `outlets` are indices of vessels.

    It `is_complete` unless a terminal branch of it could not be measured.
    """

    point_mm: Array
    inlets: list[int]
    outlets: list[int]
    is_complete: bool


@dataclass(frozen=True)
class VesselNetwork:
    """Holds the vessels, in downstream order, and their junctions."""

    vessels: list[Vessel]
    junctions: list[Junction]

    def list_main_paths(self) -> list[list[int]]:
        """Partition the vessels into paths that follow the largest flow through each junction."""

        def get_flow(index: int) -> float:
            return self.vessels[index].reference_flow_ml_s

        successors = {
            max(junction.inlets, key=get_flow): max(junction.outlets, key=get_flow)
            for junction in self.junctions
            if junction.inlets and junction.outlets
        }
        paths = []
        remaining = dict.fromkeys(range(len(self.vessels)))
        continuations = set(successors.values())
        for start in sorted(remaining, key=continuations.__contains__):
            path = []
            index = start
            while index in remaining:
                path.append(index)
                del remaining[index]
                index = successors.get(index, -1)
            if path:
                paths.append(path)
        return paths


def find_vessels(sectioner: LumenSectioner) -> VesselNetwork:
    """Find the lumen's vessels and their junctions."""
    vessels = []
    unmeasured = []
    for segment in trace_segments(sectioner.graph, sectioner.edges):
        if vessel := _create_vessel(sectioner, segment):
            vessels.append(vessel)
        else:
            unmeasured.append(segment)
    vessels.sort(key=lambda vessel: -vessel.reference_flow_ml_s)
    order = _order_downstream(len(vessels), _find_junctions(vessels, unmeasured))
    vessels = _assign_names([vessels[index] for index in order])
    return VesselNetwork(vessels, _find_junctions(vessels, unmeasured))


def _create_vessel(sectioner: LumenSectioner, segment: Segment) -> Vessel | None:
    """Cut the segment at several positions. Return None if no section is normal to the flow."""
    is_isolated = not any(end.is_junction for end in segment.ends)
    if is_isolated and len(segment.indices) < _MIN_ISOLATED_VOXEL_COUNT:
        return None
    graph = sectioner.graph
    length_mm = segment.length_mm
    start_mm, end_margin_mm = (
        _JUNCTION_MARGIN_RADII * end.radius_mm
        if end.is_junction
        else min(segment.radius_mm, length_mm / 3)
        for end in segment.ends
    )
    stop_mm = length_mm - end_margin_mm
    if length_mm < _MIN_LENGTH_VOXELS * graph.voxel_size_mm or stop_mm <= start_mm:
        return None
    count = min(1 + 2 * round((stop_mm - start_mm) / (4 * segment.radius_mm)), _MAX_SECTION_COUNT)
    positions = start_mm + (stop_mm - start_mm) * (np.arange(count) + 0.5) / count
    sections = {
        position: section
        for position in positions
        if (section := _cut_segment(sectioner, segment, position))
    }
    if not sections:
        return None
    positions = np.array(list(sections))
    tangents = segment.compute_tangents(positions)
    normals = [section.plane.normal for section in sections.values()]
    flows = np.array([section.compute_flow_ml_s(graph.velocity) for section in sections.values()])
    signs = np.where((tangents * np.array(normals)).sum(1) < 0, -1, 1)
    is_reversed = signs @ flows < 0
    is_forward = signs == (-1 if is_reversed else 1)
    positions = positions[is_forward][:: -1 if is_reversed else 1]
    flows = flows[is_forward][:: -1 if is_reversed else 1]
    ordered_sections = [sections[position] for position in positions]
    if is_reversed:
        segment = replace(segment, points_mm=segment.points_mm[::-1], ends=segment.ends[::-1])
        start_mm, stop_mm = end_margin_mm, length_mm - start_mm  # the span, from the other end
        positions = length_mm - positions
    median = int(np.argsort(flows)[len(flows) // 2])
    return Vessel(
        segment, (start_mm, stop_mm), ordered_sections, positions, median, float(flows[median])
    )


def _cut_segment(sectioner: LumenSectioner, segment: Segment, position_mm: float) -> Section | None:
    """Cut across the flow, or across the centreline where the two disagree."""
    plane = Plane("", tuple(segment.interpolate_points(np.array(position_mm)).tolist()))
    tangent = segment.compute_tangents(np.array(position_mm))
    has_direction = segment.length_mm > _MIN_TANGENT_LENGTH_RADII * segment.radius_mm
    with suppress(RelumenError):  # the velocity at that point is zero
        section = sectioner.compute_section(plane)
        cosine = tangent @ np.array(section.plane.normal)
        if has_direction and abs(cosine) < _MIN_TANGENT_COSINE:
            section = sectioner.compute_section(replace(plane, normal=tuple(cosine * tangent)))
        if (
            not section.is_truncated
            and section.compute_alignment(sectioner.graph.velocity) > _MIN_ALIGNMENT
            and np.isin(section.indices, segment.indices).mean() > _MIN_SEGMENT_FRACTION
        ):
            return section
    return None


def _find_junctions(vessels: Sequence[Vessel], unmeasured: Sequence[Segment]) -> list[Junction]:
    """Group the ends of `vessels`. An unmeasured segment joins its two ends into one junction."""
    segments = [*(vessel.segment for vessel in vessels), *unmeasured]
    groups = DisjointSet(end.node for segment in segments for end in segment.ends)
    for segment in unmeasured:
        groups.merge(*(end.node for end in segment.ends))
    incomplete = {
        groups[end.node] for segment in unmeasured for end in segment.ends if not end.is_junction
    }
    inlets: dict[int, list[int]] = defaultdict(list)
    outlets: dict[int, list[int]] = defaultdict(list)
    points = defaultdict(list)
    for index, vessel in enumerate(vessels):
        for members, end in zip((outlets, inlets), vessel.segment.ends, strict=True):
            members[groups[end.node]].append(index)
            points[groups[end.node]].append(end.point_mm)
    return [
        Junction(np.mean(ends, 0), inlets[group], outlets[group], group not in incomplete)
        for group, ends in points.items()
        if len(ends) > 1
    ]


def _order_downstream(vessel_count: int, junctions: Sequence[Junction]) -> list[int]:
    """Order the vessels depth first from those with no inlet, preferring lower indices."""
    children = {inlet: junction.outlets for junction in junctions for inlet in junction.inlets}
    has_parent = {child for outlets in children.values() for child in outlets}
    stack = sorted(range(vessel_count), key=has_parent.__contains__)[::-1]
    order: dict[int, None] = {}
    while stack:
        if (index := stack.pop()) not in order:
            order[index] = None
            stack += children.get(index, [])[::-1]
    return list(order)


def _assign_names(vessels: Sequence[Vessel]) -> list[Vessel]:
    """Name each `Vessel 3`, or else `Label 7`, or `Label 7.2` if that label has several."""
    totals = Counter(vessel.segment.label for vessel in vessels)
    counts: Counter[int] = Counter()
    named = []
    for number, vessel in enumerate(vessels, start=1):
        label = vessel.segment.label
        counts[label] += 1
        suffix = f".{counts[label]}" if totals[label] > 1 else ""
        named.append(
            replace(vessel, name=f"Label {label}{suffix}" if label else f"Vessel {number}")
        )
    return named
