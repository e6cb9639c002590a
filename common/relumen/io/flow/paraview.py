"""Time series on a grid, a surface or lines, each as one VTKHDF file for ParaView."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import affines
from numpy.typing import NDArray

from relumen.data.flow_series import COMPONENTS
from relumen.data.volume import get_axis_directions
from relumen.io.flow.sparse_chunks import create_frames, iterate_chunks, write_chunk, write_frame
from relumen.io.hdf5 import create_hdf5

POLYDATA_FORMAT_VERSION = 1


@contextmanager
def open_paraview_writer(
    path: Path, times: Sequence[float], shape: Sequence[int], affine: NDArray[np.float64]
) -> Iterator[Callable[[int, Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that writes a frame's `u`, `v`, `w` along the array's axes, and `mask`.

    The vectors are rotated to world axes, in which ParaView draws them for any grid orientation.
    """
    spacing = affines.voxel_sizes(affine)
    directions = get_axis_directions(affine)
    with create_hdf5(path) as (file, check_write_errors):
        root = file.create_group("VTKHDF")
        root.attrs.update(
            Version=[2, 0],
            Type=np.bytes_("ImageData"),
            WholeExtent=[end for size in shape for end in (0, size - 1)],
            Origin=affine[:3, 3],
            Spacing=spacing,
            Direction=directions.ravel(),
        )
        steps = root.create_group("Steps")
        steps.attrs["NSteps"] = len(times)
        steps["Values"] = times
        point_data = root.create_group("PointData")
        stored_shape = (len(times), *shape[::-1])
        point_data.attrs["Vectors"] = np.bytes_("velocity")
        velocity = create_frames(point_data, "velocity", (*stored_shape, 3), np.float32)
        mask = create_frames(point_data, "mask", stored_shape, np.uint8)

        def write_arrays(frame: int, volumes: Mapping[str, NDArray[Any]]) -> None:
            write_frame(mask, frame, volumes["mask"].T)
            for roi in iterate_chunks(velocity):
                components = [volumes[name].T[roi[:3]] for name in COMPONENTS]
                if any(component.any() for component in components):
                    write_chunk(
                        velocity, frame, roi, np.stack(components, -1) @ directions.T.astype("f4")
                    )
            check_write_errors()

        yield write_arrays


@contextmanager
def open_polydata_writer(
    path: Path, times: Sequence[float], points: NDArray[Any], cells: NDArray[Any]
) -> Iterator[Callable[[int | None, Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that writes point data for one frame, or for all if the frame is None.

    `cells` indexes `points`, as (count, 3) for triangles or (count, 2) for lines.
    """
    cell_size = cells.shape[1]
    with create_hdf5(path) as (file, check_write_errors):
        file.attrs["format_version"] = POLYDATA_FORMAT_VERSION
        root = file.create_group("VTKHDF")
        frame_count = len(times)
        root.attrs.update(Version=[2, 0], Type=np.bytes_("PolyData"))
        root["NumberOfPoints"] = [len(points)]
        root["Points"] = points.astype(np.float32)
        for cell_type in ("Vertices", "Lines", "Polygons", "Strips"):
            stored_cells = (
                cells if cell_type == {2: "Lines", 3: "Polygons"}[cell_size] else cells[:0]
            )
            group = root.create_group(cell_type)
            group["NumberOfCells"] = [len(stored_cells)]
            group["NumberOfConnectivityIds"] = [stored_cells.size]
            group["Connectivity"] = stored_cells.ravel()
            group["Offsets"] = cell_size * np.arange(len(stored_cells) + 1)
        steps = root.create_group("Steps")
        steps.attrs["NSteps"] = frame_count
        steps["Values"] = times
        steps["NumberOfParts"] = np.ones(frame_count, int)
        for name in ("PartOffsets", "PointOffsets"):
            steps[name] = np.zeros(frame_count, int)
        for name in ("CellOffsets", "ConnectivityIdOffsets"):
            steps[name] = np.zeros((frame_count, 4), int)

        def write_arrays(frame: int | None, arrays: Mapping[str, NDArray[Any]]) -> None:
            is_static = frame is None
            start = (frame or 0) * len(points)
            frame_stride = 0 if is_static else len(points)
            for name, values in arrays.items():
                if (key := f"PointData/{name}") not in root:
                    row_count = len(points) * (1 if is_static else frame_count)
                    root.create_dataset(key, (row_count, *values.shape[1:]), np.float32)
                    steps[f"PointDataOffsets/{name}"] = np.arange(frame_count) * frame_stride
                root[key][start : start + len(points)] = values
            check_write_errors()

        yield write_arrays
