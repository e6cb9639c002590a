"""Polylines in VTK's legacy ASCII format, which ParaView, 3D Slicer and VMTK read."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from relumen.io.atomic import write_bytes


def write_polylines(
    path: Path,
    title: str,
    polylines: Sequence[NDArray[Any]],
    point_data: Mapping[str, Sequence[NDArray[Any]]],
    line_data: Mapping[str, Sequence[float]],
) -> None:
    """Write one cell for each (count, 3) array of `polylines`.

    Args:
        path: The `.vtk` file.
        title: One line of text. 3D Slicer assumes LPS coordinates unless it has `SPACE=RAS`.
        polylines: The points of each line.
        point_data: For each name, an array per line with a value per point.
        line_data: For each name, a value per line.
    """
    point_count = sum(map(len, polylines))
    lines = ["# vtk DataFile Version 4.2", title, "ASCII", "DATASET POLYDATA"]
    lines += [f"POINTS {point_count} float", *map(_format_values, chain(*polylines))]
    if polylines:
        lines.append(f"LINES {len(polylines)} {len(polylines) + point_count}")
        start = 0
        for count in map(len, polylines):
            lines.append(_format_values([count, *range(start, start + count)]))
            start += count
        lines += [f"CELL_DATA {len(polylines)}", f"FIELD FieldData {len(line_data)}"]
        for name, values in line_data.items():
            lines += [f"{name} 1 {len(polylines)} float", _format_values(values)]
        lines += [f"POINT_DATA {point_count}", f"FIELD FieldData {len(point_data)}"]
        for name, arrays in point_data.items():
            lines += [f"{name} 1 {point_count} float", *map(_format_values, arrays)]
    write_bytes(path, "\n".join([*lines, ""]).encode())


def _format_values(values: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in values)
