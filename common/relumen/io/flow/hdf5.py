"""4D flow in HDF5, in the layouts of 4DFlowNet and 4DFlowGAN."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from nibabel import affines
from numpy.typing import ArrayLike, NDArray

from relumen.data.flow_series import COMPONENTS, MAX_FRAMES, FlowSeries, LazyFrameSeries
from relumen.data.frame_timing import FrameTiming
from relumen.errors import RelumenError, prefix_errors, wrap_errors
from relumen.io.flow.sparse_chunks import create_frames, write_frame
from relumen.io.hdf5 import create_hdf5, open_hdf5

if TYPE_CHECKING:
    import h5py

SUFFIXES = (".h5", ".hdf5")
FORMAT_VERSION = 1
_MAX_SPACING_M = 0.02  # a smaller `dx` is in metres, and a larger one in millimetres
_MAX_FRAME_DURATION_S = 2.5
_MAX_METADATA_SIZE = 3 * MAX_FRAMES
_MAGNITUDE_KEYS = ("mag_u", "mag_v", "mag_w", "mag", "magnitude")
_VENC_KEYS = ("venc", "venc_u", "venc_v", "venc_w", "low_venc", "high_venc")
_METADATA_KEYS = ("dx", "dt", "time_s", "cycle_duration_s", "affine", "tsnr", *_VENC_KEYS)


@contextmanager
def open_flow_hdf5(path: Path, with_mask: bool = False) -> Iterator[FlowSeries]:
    """Open a scan. The dataset `mask` is required if `with_mask`, and is ignored otherwise."""
    with open_hdf5(path) as file:
        components = [open_hdf5_stack(file, path, key) for key in COMPONENTS]
        if not any(file[key].id.get_storage_size() for key in COMPONENTS):
            raise RelumenError(
                f"{path}: declares velocities of {components[0].shape}, but is empty"
            )
        metadata = {
            key: _read_metadata(file, path, key)
            for key in _METADATA_KEYS
            if key in file or key == "dx"
        }
        for key, values in metadata.items():
            if not np.isfinite(values).all() or not np.size(values):
                raise RelumenError(f"{path}: `{key}` is empty or not finite")
        timing = _read_timing(path, metadata, components[0].shape[0])
        timing_error = ""
        if timing and (interval := timing.intervals.mean()) > _MAX_FRAME_DURATION_S:
            timing = None
            timing_error = f"The file's frames are {interval:g} apart, which cannot be seconds."
        yield FlowSeries(
            path,
            components,
            _parse_affine(path, metadata),
            "m/s",
            [open_hdf5_stack(file, path, key) for key in _MAGNITUDE_KEYS if key in file],
            open_hdf5_stack(file, path, "mask") if with_mask else None,
            timing,
            metadata,
            timing_error,
        )


@contextmanager
def open_flow_hdf5_writer(
    path: Path, frame_count: int, metadata: Mapping[str, ArrayLike]
) -> Iterator[Callable[[int, Mapping[str, NDArray[Any]]], None]]:
    """Store `metadata`, and yield a function that writes one frame's named volumes and scalars."""
    with create_hdf5(path) as (file, check_write_errors):
        file.attrs["format_version"] = FORMAT_VERSION
        for key, values in metadata.items():
            file[key] = values

        def write_volumes(frame: int, volumes: Mapping[str, NDArray[Any]]) -> None:
            for key, volume in volumes.items():
                if volume.ndim == 0:
                    file.require_dataset(key, (frame_count,), float)[frame] = volume
                    continue
                if key not in file:
                    create_frames(file, key, (frame_count, *volume.shape), volume.dtype)
                write_frame(file[key], frame, volume)
            check_write_errors()

        yield write_volumes


def get_grid_datasets(
    affine: NDArray[np.float64], scale: float = 1.0, dx: NDArray[Any] | None = None
) -> dict[str, ArrayLike]:
    """Return `dx` and `affine` for voxels scaled by `scale`, in the shape and unit of any `dx`."""
    stored = affines.voxel_sizes(affine)[None] if dx is None else dx
    return {"dx": stored * scale, "affine": affine @ np.diag([scale, scale, scale, 1])}


def get_timing_datasets(timing: FrameTiming) -> dict[str, ArrayLike]:
    """Return the datasets that store `timing`. Uneven frames have one `dt` each."""
    if not timing.is_known:
        return {}
    return {
        "dt": timing.frame_duration_s or timing.intervals,
        "time_s": timing.times,
        "cycle_duration_s": timing.period,
    }


def get_stored_vencs(series: FlowSeries) -> NDArray[np.float64] | None:
    """Return the VENC, or the low one of a dual-VENC scan, shaped (frames, 3)."""
    for keys in (["low_venc"], [f"venc_{name}" for name in COMPONENTS], ["venc"]):
        if all(key in series.metadata for key in keys):
            with suppress(ValueError):  # a shape that fits neither frames nor directions
                columns = np.column_stack([series.metadata[key].squeeze() for key in keys])
                if columns.shape == (3, 1) and series.frame_count != 3:  # one VENC per direction
                    columns = columns.T
                return np.broadcast_to(columns.astype(float), (series.frame_count, 3))
    return None


def split_components(velocity: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """Split the first axis of `velocity` into `u`, `v` and `w`."""
    return dict(zip(COMPONENTS, velocity, strict=True))


def _get_dataset(file: "h5py.File", path: Path, key: str) -> "h5py.Dataset":
    import h5py

    dataset = file.get(key)
    if not isinstance(dataset, h5py.Dataset):
        raise RelumenError(f"{path}: has no dataset `{key}`, only: {', '.join(list(file)[:20])}")
    if dataset.dtype.kind not in "biuf":
        raise RelumenError(f"{path}: `{key}` does not hold real numbers")
    return dataset


def _read_metadata(file: "h5py.File", path: Path, key: str) -> NDArray[Any]:
    if ((dataset := _get_dataset(file, path, key)).size or 0) > _MAX_METADATA_SIZE:
        raise RelumenError(
            f"{path}: `{key}` has {dataset.size:,} numbers, more than {_MAX_METADATA_SIZE:,}"
        )
    with wrap_errors(f"{path}: `{key}` is truncated or damaged"):
        return np.asarray(dataset[()], dataset.dtype)


def open_hdf5_stack(file: "h5py.File", path: Path, key: str) -> LazyFrameSeries:
    """Open the dataset `key`, which is (frames, x, y, z) or a static (x, y, z)."""
    dataset = _get_dataset(file, path, key)
    label = f"{path}: `{key}`"
    if dataset.ndim == 3:
        return LazyFrameSeries(label, (1, *dataset.shape), lambda _: dataset[()])
    if dataset.ndim != 4:
        raise RelumenError(f"{label}: has the shape {dataset.shape}, not (frames, x, y, z)")
    return LazyFrameSeries(label, dataset.shape, dataset.__getitem__)


def _read_timing(
    path: Path, metadata: Mapping[str, NDArray[Any]], frame_count: int
) -> FrameTiming | None:
    """Read `time_s`, or else `dt`: one value, or the interval after each frame."""
    period_s = float(np.mean(metadata.get("cycle_duration_s", 0)))
    if "time_s" in metadata and frame_count > 1:
        with prefix_errors(f"{path}: `time_s`"):
            if (size := metadata["time_s"].size) != frame_count:
                raise RelumenError(f"has {size} values for {frame_count} frames")
            return FrameTiming.from_times(metadata["time_s"], period_s)
    intervals = np.ravel(metadata.get("dt", 0)).astype(float)
    if not intervals.any():
        return None
    if np.ptp(intervals) == 0:
        intervals = np.full(frame_count, intervals[0])
    if intervals.min() <= 0 or len(intervals) not in (frame_count - 1, frame_count):
        raise RelumenError(f"{path}: `dt` must be one positive number, or one for each frame")
    if frame_count == 1:
        return FrameTiming.from_frame_duration(1, intervals.item())
    times_s = np.cumsum([0, *intervals])
    return FrameTiming.from_times(times_s[:frame_count], period_s or times_s[frame_count:].sum())


def _parse_affine(path: Path, metadata: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
    dx = np.ravel(metadata["dx"]).astype(float)
    rows = np.resize(dx, (max(1, dx.size // 3), 3))
    if (dx.size != 1 and dx.size % 3) or dx.min() <= 0 or not np.allclose(rows, rows[0]):
        raise RelumenError(f"{path}: `dx` must be one or three positive numbers")
    spacing_mm = rows[0] * (1000 if dx.max() < _MAX_SPACING_M else 1)
    affine = np.array(metadata.get("affine", np.diag([*spacing_mm, 1])), float)
    if affine.shape != (4, 4) or not np.allclose(
        affines.voxel_sizes(affine), spacing_mm, rtol=1e-3
    ):
        raise RelumenError(f"{path}: `affine` must be 4 x 4, in millimetres, and agree with `dx`")
    return affine
