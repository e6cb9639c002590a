"""A user's lumen mask for a 4D flow scan, in NIfTI or HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from nibabel import affines, orientations
from numpy.typing import NDArray

from relumen.data.flow_series import FlowSeries, LazyFrameSeries
from relumen.errors import RelumenError
from relumen.io.flow.hdf5 import SUFFIXES, open_hdf5_stack
from relumen.io.flow.nifti import open_nifti_stack
from relumen.io.hdf5 import open_hdf5
from relumen.io.nifti import get_affine_mm
from relumen.io.nifti_header import has_stated_orientation

MAX_MISALIGNMENT_VOXELS = 0.3  # of the scan; the two ways to halve a grid differ by 0.25


def find_mask_file(source: Path, case_name: str) -> Path:
    """Return `source` or, if it is a directory, the `<case_name>_mask` file in it."""
    if not source.is_dir():
        return source
    paths = [source / f"{case_name}_mask{suffix}" for suffix in (".nii.gz", ".nii", *SUFFIXES)]
    return next((path for path in paths if path.is_file()), paths[0])


@contextmanager
def open_flow_mask(path: Path, series: FlowSeries) -> Iterator[LazyFrameSeries]:
    """Yield one mask or one for each frame, on the grid of `series` or at twice its resolution."""
    if path.suffix.lower() in SUFFIXES:
        with open_hdf5(path) as file:
            yield _validate_shape(open_hdf5_stack(file, path, "mask"), series)
        return
    stack, image = open_nifti_stack(path)
    # Without positions for both, the mask's array axes are taken to be the scan's.
    has_position = has_stated_orientation(image.header) and series.has_orientation
    is_hdf5 = series.path.suffix.lower() in SUFFIXES
    if not has_position or (is_hdf5 and "affine" not in series.metadata):
        yield _validate_shape(stack, series)
        return
    stack, to_scan = _reorient(stack, np.linalg.inv(series.affine) @ get_affine_mm(image))
    _validate_shape(stack, series)
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(stack.shape[1:]) - 1)
    expected = corners * np.divide(series.shape, stack.shape[1:])
    distance = np.abs(affines.apply_affine(to_scan, corners) - expected).max()
    if distance > MAX_MISALIGNMENT_VOXELS:
        raise RelumenError(
            f"{path}: its affine puts the mask up to {distance:.1f} voxels away from the grid of "
            f"{series.path.name}; resample it to the input's grid or the result's"
        )
    yield stack


def _reorient(
    stack: LazyFrameSeries, to_scan: NDArray[np.float64]
) -> tuple[LazyFrameSeries, NDArray[np.float64]]:
    """Reorder and flip the axes to the scan's. `to_scan` maps voxel indices to the scan's."""
    orientation = orientations.io_orientation(to_scan)
    shape = (stack.shape[0], *(stack.shape[1 + axis] for axis in orientation[:, 0].argsort()))
    reoriented = LazyFrameSeries(
        stack.label, shape, lambda frame: orientations.apply_orientation(stack[frame], orientation)
    )
    return reoriented, to_scan @ orientations.inv_ornt_aff(orientation, stack.shape[1:])


def _validate_shape(stack: LazyFrameSeries, series: FlowSeries) -> LazyFrameSeries:
    high_resolution_shape = tuple(2 * size for size in series.shape)
    if stack.shape[1:] not in (series.shape, high_resolution_shape):
        raise RelumenError(
            f"{stack.label}: the mask has the shape {stack.shape[1:]}, but must be on the input's "
            f"grid {series.shape} or the result's {high_resolution_shape}"
        )
    if stack.shape[0] not in (1, series.frame_count):
        raise RelumenError(
            f"{stack.label}: the mask has {stack.shape[0]} frames, not 1 or {series.frame_count}"
        )
    return stack
