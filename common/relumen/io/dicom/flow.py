"""4D flow in DICOM: its series sorted into three components and a magnitude."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relumen.data.flow_series import FlowSeries, LazyFrameSeries
from relumen.data.frame_timing import FrameTiming
from relumen.data.volume import LPS_TO_RAS, get_axis_directions
from relumen.errors import RelumenError
from relumen.io.dicom import velocity
from relumen.io.dicom.images import DicomImage
from relumen.io.dicom.selection import format_series_list
from relumen.io.dicom.series import Series
from relumen.io.dicom.stack import TRIGGER_TIME_KEYWORDS, ImageStack, is_volume

_MIN_AXIS_COSINE = 0.75  # a named direction is snapped to an image axis within 41° of it
_MIN_DIRECTION_DETERMINANT = 0.5


class ImageGroup(NamedTuple):
    """The images of one series that hold one velocity component or one magnitude."""

    series: Series
    images: list[DicomImage]

    def create_stack(self) -> ImageStack:
        return ImageStack.from_series(self.series, self.images)


@dataclass(frozen=True)
class DicomFlow:
    """The images of one study on one grid. Components are in the order of their series."""

    components: Sequence[ImageGroup]
    magnitudes: Sequence[ImageGroup]

    @property
    def series(self) -> list[Series]:
        return list(dict.fromkeys(group.series for group in [*self.components, *self.magnitudes]))

    def create_stacks(self) -> list[ImageStack]:
        """Stack each component, and raise unless there are three with equal grids."""
        if len(self.components) != 3:
            raise RelumenError(
                f"{self._label}: has {len(self.components)} velocity components on one grid, not "
                "3; select one scan with the setting `series`, from "
                f"{format_series_list(self.series)}"
            )
        stacks = [group.create_stack() for group in self.components]
        if not all(_is_same_grid(stack, stacks[0]) for stack in stacks):
            raise RelumenError(f"{self._label}: its components differ in their slices or frames")
        return stacks

    def open(
        self, venc_m_s: float | None, directions: Sequence[str] | None, is_unit_given: bool
    ) -> FlowSeries:
        """Open the scan with its components along the array's axes, in m/s if the scale is known.

        Args:
            venc_m_s: The VENC to use if the header has none.
            directions: The direction names of the three components, which override the header.
            is_unit_given: Whether the caller knows the unit, so that no scale is required.
        """
        stacks = self.create_stacks()
        first = stacks[0]
        rescalings = [velocity.get_rescaling_to_m_s(stack.first, venc_m_s) for stack in stacks]
        is_scale_known = all(rescalings)
        if not is_scale_known and (any(rescalings) or not is_unit_given):
            setting = "venc_m_s" if velocity.is_siemens(first.first) else "velocity_unit"
            raise RelumenError(f"{self._label}: its header has no velocity scale; give {setting}")
        lps_directions = self._find_directions(stacks, directions)
        to_array_axes = np.linalg.inv(lps_directions @ _get_lps_axes(first)).astype(np.float32)
        cached_frames: dict[int, NDArray[np.float32]] = {}

        def load_frame(frame: int) -> NDArray[np.float32]:
            if frame not in cached_frames:  # each axis may need all three components
                cached_frames.clear()
                measured = [_read_component(stack, frame, venc_m_s) for stack in stacks]
                cached_frames[frame] = np.tensordot(to_array_axes, measured, 1)
            return cached_frames[frame]

        is_oblique = not np.allclose(to_array_axes, to_array_axes.round(), atol=0.01)
        venc_order = np.eye(3) if is_oblique else np.abs(to_array_axes.round())
        shape = (len(first.frames), *first.shape)
        components = [
            LazyFrameSeries(self._label, shape, lambda frame, axis=axis: load_frame(frame)[axis])  # type: ignore[misc]
            for axis in range(3)
        ]
        return FlowSeries(
            first.first.source,
            components,
            first.affine,
            "m/s" if is_scale_known else None,
            self._find_magnitude(first),
            stored_timing=_read_timing(first),
            metadata=_read_vencs(stacks, venc_order, venc_m_s) if is_scale_known else {},
            encoding=np.linalg.inv(to_array_axes) if is_oblique else None,
        )

    @property
    def _label(self) -> str:
        return self.series[0].label

    def _find_magnitude(self, reference: ImageStack) -> list[LazyFrameSeries]:
        """Return the first magnitude on the grid of `reference`, preferring an original image."""
        for group in sorted(
            self.magnitudes, key=lambda g: "ORIGINAL" not in g.images[0].image_types
        ):
            if len(group.images) != len(self.components[0].images):
                continue
            stack = group.create_stack()
            if _is_same_grid(stack, reference):
                shape = (len(stack.frames), *stack.shape)
                return [LazyFrameSeries(self._label, shape, stack.read_values)]
        return []

    def _find_directions(
        self, stacks: Sequence[ImageStack], given_names: Sequence[str] | None
    ) -> NDArray[np.float64]:
        """Return each component's positive direction, as rows in LPS."""
        rows = []
        axes = _get_lps_axes(stacks[0])
        for index, stack in enumerate(stacks):
            vector = None if given_names else velocity.get_stated_direction(stack.first)
            name = given_names[index] if given_names else velocity.get_direction_name(stack.first)
            if vector is None and name:  # scanners encode along the image axes
                cosines = velocity.NAMED_DIRECTIONS[name] @ axes
                nearest = np.abs(cosines).argmax()
                if given_names or abs(cosines[nearest]) > _MIN_AXIS_COSINE:
                    vector = axes[:, nearest] * np.sign(cosines[nearest])
            rows.append(np.zeros(3) if vector is None else vector)
        if abs(np.linalg.det(rows)) < _MIN_DIRECTION_DETERMINANT:
            raise RelumenError(
                f"{self._label}: its three velocity encoding directions are ambiguous; give "
                f"dicom_directions, such as rl,ap,fh, in the order of "
                f"{format_series_list([series for series, _ in self.components])}"
            )
        return np.array(rows)


def find_flows(series_list: Sequence[Series]) -> list[DicomFlow]:
    """Group the velocity and magnitude images of MR series by grid.

    An ungated grid with fewer than three components, such as a field map's, is returned only if
    no other grid qualifies.
    """
    components: dict[tuple[object, ...], list[ImageGroup]] = defaultdict(list)
    magnitudes: dict[tuple[object, ...], list[ImageGroup]] = defaultdict(list)
    grid_keys = []
    for series in series_list:
        if series.modality != "MR":
            continue
        for is_magnitude, images in _split_by_encoding(series):
            if is_volume(images):
                grid_key = _get_grid_key(images[0])
                grid_keys.append(grid_key)
                groups = magnitudes if is_magnitude else components
                groups[grid_key].append(ImageGroup(series, images))
    flows = [
        DicomFlow(components[key], magnitudes[key])
        for key in dict.fromkeys(grid_keys)
        if key in components
    ]
    return [flow for flow in flows if _is_gated(flow) or len(flow.components) >= 3] or flows


def _split_by_encoding(series: Series) -> list[tuple[bool, list[DicomImage]]]:
    """Return `(is_magnitude, images)` for each encoding, in the order of instance numbers."""
    groups: dict[tuple[bool, str], list[DicomImage]] = defaultdict(list)
    for image in series.images:
        is_magnitude = not velocity.is_velocity(image)
        if not is_magnitude or velocity.is_anatomical_magnitude(image):
            groups[is_magnitude, velocity.get_encoding_label(image)].append(image)
    ordered = sorted(groups.items(), key=lambda item: _get_min_instance_key(item[1]))
    return [(is_magnitude, images) for (is_magnitude, _), images in ordered]


def _is_gated(flow: DicomFlow) -> bool:
    return flow.components[0].images[0].get_number(*TRIGGER_TIME_KEYWORDS) is not None


def parse_directions(names: str | Sequence[str] | None) -> list[str] | None:
    """Parse the setting `dicom_directions` into three names of `NAMED_DIRECTIONS`."""
    if names is None:
        return None
    text = names if isinstance(names, str) else ",".join(map(str, np.atleast_1d(names)))
    parsed_names = [name.strip() for name in text.lower().split(",")]
    if len(parsed_names) != 3 or not set(parsed_names) <= velocity.NAMED_DIRECTIONS.keys():
        valid_names = ", ".join(velocity.NAMED_DIRECTIONS)
        raise RelumenError(f"dicom_directions: {text} is not three of {valid_names}")
    return parsed_names


def _read_timing(stack: ImageStack) -> FrameTiming | None:
    """Read the trigger times, and the R-R interval or else the heart rate."""
    times_ms = np.array(
        [frame[0].get_number(*TRIGGER_TIME_KEYWORDS) or 0 for frame in stack.frames]
    )
    if (np.diff(times_ms) <= 0).any():
        return None
    heart_rate = stack.first.get_number("HeartRate")
    period_ms = stack.first.get_number("RRIntervalTimeNominal", "NominalInterval") or (
        60_000 / heart_rate if heart_rate else 0
    )
    return FrameTiming.from_times(times_ms / 1000, period_ms / 1000)


def _read_vencs(
    stacks: Sequence[ImageStack], permutation: NDArray[np.floating], default_m_s: float | None
) -> dict[str, NDArray[np.float64]]:
    """Return `venc` as (frames, 3), reordered by the matrix `permutation`, if it is known."""
    vencs = np.array([velocity.get_venc_m_s(stack.first) or default_m_s or 0 for stack in stacks])
    if not vencs.all():
        return {}
    return {"venc": np.tile(permutation @ vencs, (len(stacks[0].frames), 1))}


def _read_component(stack: ImageStack, frame: int, venc_m_s: float | None) -> NDArray[np.float32]:
    rescalings = [
        velocity.get_rescaling_to_m_s(image, venc_m_s) or image.slope_and_intercept
        for image in stack.frames[frame]
    ]
    slopes, intercepts = np.array(rescalings, np.float32).T
    return np.asarray(stack.read_stored_values(frame) * slopes + intercepts)


def _get_lps_axes(stack: ImageStack) -> NDArray[np.float64]:
    """Return the unit vectors of the array's axes in LPS, as columns."""
    return get_axis_directions(LPS_TO_RAS @ stack.affine)


def _is_same_grid(stack: ImageStack, other: ImageStack) -> bool:
    return (
        len(stack.frames) == len(other.frames)
        and stack.shape == other.shape
        and np.allclose(stack.affine, other.affine, atol=0.01)
    )


def _get_grid_key(image: DicomImage) -> tuple[object, ...]:
    geometry = np.r_[
        image.get_numbers("PixelSpacing", 2), image.get_numbers("ImageOrientationPatient", 6)
    ]
    identity = image.get_text("StudyInstanceUID", "FrameOfReferenceUID", "Rows", "Columns")
    return identity, *geometry.round(2)


def _get_min_instance_key(images: Sequence[DicomImage]) -> tuple[float, int]:
    return min((image.get_number("InstanceNumber") or 0, image.index) for image in images)
