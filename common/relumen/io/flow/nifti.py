"""4D flow in NIfTI: a file for each component, or one file of vectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from numpy.typing import NDArray

from relumen.data.flow_series import FlowSeries, LazyFrameSeries
from relumen.data.frame_timing import FrameTiming
from relumen.errors import RelumenError
from relumen.io.nifti import check_header, get_affine_mm, open_nifti, wrap_nifti_errors
from relumen.io.nifti_header import clear_orientation, has_stated_orientation

_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_FRAME_DURATION_RANGE_S = (0.02, 0.5)
_MIN_CYCLE_DURATION_S = 0.4


def open_flow_nifti(velocity: Sequence[Path], magnitude: Path | None) -> FlowSeries:
    """Open a scan whose `velocity` is three files of (x, y, z[, frames]), or one of vectors.

    A file of vectors is (x, y, z, frames, 3).
    """
    if len(velocity) == 1:  # a handle for each component, so that gzip only ever seeks forward
        opened = [open_nifti_stack(velocity[0], component) for component in range(3)]
    else:
        opened = [open_nifti_stack(path) for path in velocity]
    opened += [open_nifti_stack(magnitude)] if magnitude else []
    stacks, images = zip(*opened, strict=True)
    affine = get_affine_mm(images[0])
    for stack, image in opened:
        if not np.allclose(get_affine_mm(image), affine, atol=1e-2):
            raise RelumenError(f"{stack.label}: its affine is not that of {velocity[0].name}")
    timing, timing_error = _read_timing(images[0].header, stacks[0].shape[0])
    return FlowSeries(
        velocity[0],
        stacks[:3],
        affine,
        None,
        stacks[3:],
        None,
        timing,
        timing_error=timing_error,
        has_orientation=has_stated_orientation(images[0].header),
    )


@contextmanager
def open_flow_nifti_writer(
    prefix: Path,
    frame_count: int,
    affine: NDArray[np.float64],
    frame_duration_s: float | None,
    has_orientation: bool = True,
) -> Iterator[Callable[[int, Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that appends a frame's named volumes to `<prefix>_<name>.nii.gz`."""
    with ExitStack() as exit_stack:
        streams = {}

        def write_frame(frame: int, volumes: Mapping[str, NDArray[Any]]) -> None:
            for name, volume in volumes.items():
                if name not in streams:
                    path = prefix.with_name(f"{prefix.name}_{name}.nii.gz")
                    streams[name] = exit_stack.enter_context(
                        igzip.IGzipFile(path, "wb", 1, mtime=0)
                    )
                    header = _create_header(volume, frame_count, affine, frame_duration_s)
                    if not has_orientation:
                        clear_orientation(header)
                    header.write_to(streams[name])
                streams[name].write(np.ascontiguousarray(volume.T).data.cast("B"))

        yield write_frame


def _read_timing(header: nibabel.Nifti1Header, frame_count: int) -> tuple[FrameTiming | None, str]:
    """Return the timing of `pixdim[4]`, or else the reason why that is no frame duration.

    dcm2niix stores the repetition time there, and ITK stores 1 s by default.
    """
    duration_s = float(header["pixdim"][4]) * _SECONDS_PER_UNIT.get(header.get_xyzt_units()[1], 0)
    if frame_count == 1 or not duration_s:
        return None, ""
    minimum_s, maximum_s = _FRAME_DURATION_RANGE_S
    duration_s = round(duration_s, 7)  # the header holds float32
    if min(minimum_s, _MIN_CYCLE_DURATION_S / frame_count) <= duration_s <= maximum_s:
        return FrameTiming.from_frame_duration(frame_count, duration_s), ""
    return None, (
        f"The header's pixdim[4] of {duration_s:g} s gives a cardiac cycle of "
        f"{frame_count * duration_s:.3g} s, so it is probably a repetition time or a default."
    )


def _create_header(
    volume: NDArray[Any], frame_count: int, affine: NDArray[np.float64], duration_s: float | None
) -> nibabel.Nifti1Header:
    header = nibabel.Nifti1Image(
        np.broadcast_to(volume[..., None], (*volume.shape, frame_count)), affine
    ).header
    header.set_xyzt_units("mm", "sec" if duration_s else None)
    header["pixdim"][4] = duration_s or 1
    header.set_slope_inter(1, 0)
    return header


def open_nifti_stack(
    path: Path, component: int | None = None
) -> tuple[LazyFrameSeries, nibabel.Nifti1Image]:
    """Open (x, y, z[, frames]), or one `component` of (x, y, z, frames, 3), with its image."""
    with wrap_nifti_errors(path):
        image = open_nifti(path, keep_file_open=True)
        check_header(image, path)
    shape = (*image.shape, 1, 1, 1, 1)[:5]
    if component is not None and (image.ndim != 5 or shape[4] != 3):
        raise RelumenError(
            f"{path}: has the shape {image.shape}, not (x, y, z, frames, 3); "
            "files of one component each must end in _u, _v and _w"
        )
    if component is None and image.ndim > 4 and np.prod(image.shape[4:]) != 1:
        raise RelumenError(f"{path}: has the shape {image.shape}, not (x, y, z, frames)")

    def load(frame: int) -> NDArray[Any]:
        index = (*[slice(None)] * 3, frame, component or 0)
        return np.asarray(image.dataobj[index[: image.ndim]])

    return LazyFrameSeries(str(path), (shape[3], *shape[:3]), load), image
