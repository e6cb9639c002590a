"""Encoding a result and its input for the viewer, within a size limit.

A page stores the result and the residual, and the browser adds them to get the input. That is
smaller than two images, and keeps a residual that is finer than the result's quantisation step.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relumen.reporting.panels import DisplayAxes
from relumen.reporting.quantisation import Quantiser
from relumen.reporting.viewer import MAX_VIEWER_BYTES, Viewer, compress_bytes, encode_base64

Voxels = NDArray[np.float32]
_LEVEL_COUNTS = ((256, 256), (256, 64), (128, 32), (96, 16))  # of the result and the residual
_MIN_FRAME_COUNT = 8  # voxels are dropped before fewer frames remain
_MAX_VOXEL_COUNT = 2**25  # of a frame, which the browser holds in float32
_MAX_AXIS_SIZE = 2048  # of a WebGL texture
_SAMPLE_PLANE_COUNT = 8
_CONFIG_BYTES = 200  # of a blob's entry in the JSON


class FrameVoxels(NamedTuple):
    """One frame. Along an axis where `result` is n times larger, its voxel n*i is on input i."""

    result: Voxels
    input: Voxels | None = None


@dataclass(frozen=True)
class VolumeSeries:
    """The frames that one viewer shows.

    Args:
        title: The viewer's heading.
        unit: The unit of the voxels' values.
        read_frame: Returns the frame of an index. Only two frames are held at a time.
        affine: From the result's voxels to RAS millimetres.
        is_oriented: Whether the axes of `affine` are anatomical.
        window: The initial values of black and white.
        residual_limit: The residual's initial window is from minus to plus this value.
        frame_labels: One for each frame.
        initial_frame: The index of the frame that is shown first.
        roi: The result's voxels that are kept if the full field of view does not fit.
        focus: The result's voxel at the initial crosshair. The default is the centre.
        starts_with_projection: Show the rotating projection first, instead of slices.
    """

    title: str
    unit: str
    read_frame: Callable[[int], FrameVoxels]
    affine: NDArray[np.float64]
    is_oriented: bool
    window: tuple[float, float]
    residual_limit: float = 1.0
    frame_labels: Sequence[str] = ("",)
    initial_frame: int = 0
    roi: tuple[slice, ...] | None = None
    focus: Sequence[int] | None = None
    starts_with_projection: bool = False


@dataclass(frozen=True)
class _Reduction:
    """The part of a series that is embedded. `ranges` index the input's grid, if there is one."""

    ranges: tuple[range, ...]
    factors: tuple[int, ...]  # the result's size / the input's
    frames: range
    level_counts: tuple[int, int] = _LEVEL_COUNTS[0]

    @property
    def result_ranges(self) -> list[range]:
        return [
            range(factor * r.start, factor * (r.start + len(r) * r.step), r.step)
            for r, factor in zip(self.ranges, self.factors, strict=True)
        ]


def create_volume_viewer(series: VolumeSeries, max_bytes: int = MAX_VIEWER_BYTES) -> Viewer:
    """Encode `series` with the least reduction that fits `max_bytes`."""
    initial = series.read_frame(series.initial_frame)
    for reduction in _iterate_reductions(series, initial):
        shape = [len(indices) for indices in reduction.result_ranges]
        if math.prod(shape) > _MAX_VOXEL_COUNT or max(shape) > _MAX_AXIS_SIZE:
            continue
        if _estimate_frame_bytes(series, initial, reduction) * len(reduction.frames) > max_bytes:
            continue
        if viewer := _encode_series(series, initial, reduction, max_bytes):
            return viewer
    raise ValueError(f"max_bytes={max_bytes} is too small for a single voxel")


def _iterate_reductions(series: VolumeSeries, frame: FrameVoxels) -> Iterator[_Reduction]:
    """Yield ever smaller reductions: cropped, with fewer levels, fewer frames and fewer voxels."""
    shape = (frame.result if frame.input is None else frame.input).shape
    factors = tuple(np.floor_divide(frame.result.shape, shape).tolist())
    frame_count = len(series.frame_labels)
    reduction = _Reduction(tuple(map(range, shape)), factors, range(frame_count))
    yield reduction
    if series.roi:
        ranges = tuple(
            range(size)[bounds.start // factor : math.ceil(bounds.stop / factor)]
            for size, bounds, factor in zip(shape, series.roi, factors, strict=True)
        )
        reduction = replace(reduction, ranges=ranges)
        yield reduction
    for level_counts in _LEVEL_COUNTS[1:]:
        reduction = replace(reduction, level_counts=level_counts)
        yield reduction
    spacing_mm = np.linalg.norm(series.affine[:3, :3], axis=0)
    while True:
        ranges = reduction.ranges
        axes = [axis for axis in range(3) if len(ranges[axis]) > 1]
        if len(reduction.frames) > (_MIN_FRAME_COUNT if axes else 1):
            step = math.ceil(1.2 * reduction.frames.step)
            frames = range(series.initial_frame % step, frame_count, step)
            reduction = replace(reduction, frames=frames)
        elif axes:
            axis = min(axes, key=lambda index: spacing_mm[index] * ranges[index].step)
            thinned = range(ranges[axis].start, ranges[axis].stop, ranges[axis].step + 1)
            reduction = replace(reduction, ranges=(*ranges[:axis], thinned, *ranges[axis + 1 :]))
        else:
            return
        yield reduction


def _select_voxels(voxels: Voxels, ranges: Sequence[range]) -> Voxels:
    """Return the voxels in `ranges`, repeating the last plane where a range exceeds the array."""
    selected = voxels[tuple(slice(r.start, r.stop, r.step) for r in ranges)]
    padding = [(0, len(r) - size) for r, size in zip(ranges, selected.shape, strict=True)]
    return np.pad(selected, padding, "edge") if np.any(padding) else selected


def _encode_frame(
    series: VolumeSeries, frame: FrameVoxels, reduction: _Reduction
) -> dict[str, tuple[Quantiser, bytes]]:
    """Encode the result as differences along the last axis, and the residual as it is."""
    result = _select_voxels(frame.result, reduction.result_ranges)
    quantiser, codes = _quantise(result, series.window, reduction.level_counts[0])
    differences = np.diff(codes.ravel(), prepend=np.uint8(0))
    layers = {"result": (quantiser, compress_bytes(differences.data))}
    if frame.input is not None:
        on_input_grid = tuple(slice(None, None, factor) for factor in reduction.factors)
        residual = _select_voxels(frame.input, reduction.ranges) - result[on_input_grid]
        window = (-series.residual_limit, series.residual_limit)
        quantiser, codes = _quantise(residual, window, reduction.level_counts[1])
        layers["residual"] = (quantiser, compress_bytes(codes.ravel().data))
    return layers


def _quantise(
    voxels: Voxels, window: tuple[float, float], level_count: int
) -> tuple[Quantiser, NDArray[np.uint8]]:
    value_range = (float(voxels.min()), float(voxels.max()))
    if not np.isfinite(value_range).all():
        return _quantise(np.nan_to_num(voxels, posinf=0, neginf=0), window, level_count)
    quantiser = Quantiser.from_range(*value_range, window, level_count)
    return quantiser, quantiser.quantise(voxels)


def _count_bytes(layers: dict[str, tuple[Quantiser, bytes]]) -> int:
    return sum(len(blob) + _CONFIG_BYTES for _, blob in layers.values())


def _estimate_frame_bytes(series: VolumeSeries, frame: FrameVoxels, reduction: _Reduction) -> float:
    """Extrapolate the encoded size of `frame` from a few of its planes."""
    planes, *other_ranges = reduction.ranges
    step = max(1, len(planes) // _SAMPLE_PLANE_COUNT)
    sample = replace(reduction, ranges=(planes[step // 2 :: step], *other_ranges))
    layers = _encode_frame(series, frame, sample)
    blob_bytes = sum(len(blob) for _, blob in layers.values())
    return blob_bytes * len(planes) / len(sample.ranges[0]) + _CONFIG_BYTES * len(layers)


def _encode_series(
    series: VolumeSeries, initial: FrameVoxels, reduction: _Reduction, max_bytes: int
) -> Viewer | None:
    """Return the viewer, or None if it exceeds `max_bytes`."""
    blobs: list[str] = []
    frame_configs = []
    byte_count = 0
    for index in reduction.frames:
        frame = initial if index == series.initial_frame else series.read_frame(index)
        layers = _encode_frame(series, frame, reduction)
        byte_count += _count_bytes(layers)
        if byte_count > max_bytes:
            return None
        frame_config: dict[str, Any] = {"label": series.frame_labels[index]}
        for name, (quantiser, blob) in layers.items():
            frame_config[name] = {"blob": len(blobs), **quantiser._asdict()}
            blobs.append(encode_base64(blob))
        frame_configs.append(frame_config)
    config = {
        "kind": "volume",
        "unit": series.unit,
        "frames": frame_configs,
        "initial_frame": reduction.frames.index(series.initial_frame),
        "has_input": initial.input is not None,
        "window": series.window,
        "residual_limit": series.residual_limit,
        "starts_with_projection": series.starts_with_projection,
        **_describe_grid(series, reduction),
    }
    return Viewer(series.title, _describe_reduction(series, initial, reduction), config, blobs)


def _describe_grid(series: VolumeSeries, reduction: _Reduction) -> dict[str, Any]:
    """Describe the embedded result's grid. `planes` has the display's normal axes by name."""
    ranges = reduction.result_ranges
    to_result = np.diag([*(indices.step for indices in ranges), 1])
    to_result[:3, 3] = [indices.start for indices in ranges]
    affine = series.affine @ to_result
    axes = DisplayAxes(affine, series.is_oriented)
    focus = series.focus or [indices[len(indices) // 2] for indices in ranges]
    return {
        "shape": [len(indices) for indices in ranges],
        "factors": reduction.factors,
        "affine": affine.tolist(),
        "is_oriented": series.is_oriented,
        "array_axes": axes.array_axes,
        "is_flipped": axes.is_flipped,
        "spacing_mm": axes.spacing_mm,
        "planes": [[name, axes.array_axes.index(a)] for name, a in axes.list_planes().items()],
        "focus": [
            int(np.clip((index - indices.start) // indices.step, 0, len(indices) - 1))
            for index, indices in zip(focus, ranges, strict=True)
        ],
    }


def _describe_reduction(series: VolumeSeries, frame: FrameVoxels, reduction: _Reduction) -> str:
    result_levels, residual_levels = reduction.level_counts
    residual_text = "" if frame.input is None else f", and the residual to {residual_levels}"
    sentences = [
        f"The result is quantised to {result_levels} levels{residual_text}: measure on the result "
        "files."
    ]
    extents = np.multiply([r.stop - r.start for r in reduction.ranges], reduction.factors)
    if tuple(extents) != frame.result.shape:
        sentences.append(
            f"It is cropped from {_format_sizes(frame.result.shape)} to "
            f"{_format_sizes(extents.tolist())} voxels."
        )
    steps = [indices.step for indices in reduction.ranges]
    if max(steps) > 1:
        sentences.append(
            f"It is downsampled to one voxel in {_format_sizes(steps)}, so thin structures may be "
            "missing."
        )
    if len(reduction.frames) < len(series.frame_labels):
        sentences.append(f"It has {len(reduction.frames)} of {len(series.frame_labels)} frames.")
    return " ".join(sentences)


def _format_sizes(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes))
