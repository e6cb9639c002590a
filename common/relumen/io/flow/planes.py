"""A table of planes to measure flow through."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from relumen.errors import RelumenError, prefix_errors
from relumen.io.table_reader import parse_number, read_table
from relumen.io.table_writer import Row

logger = logging.getLogger(__name__)
MAX_PLANES = 100_000
_POINT_COLUMNS = ("x_mm", "y_mm", "z_mm")
_NORMAL_COLUMNS = ("normal_x", "normal_y", "normal_z")
_RESULT_COLUMNS = (
    *("area_mm2", "mean_flow_ml_s", "stroke_volume_ml", "net_volume_ml"),
    *("regurgitant_fraction", "pulsatility_index", "resistive_index"),
)
_KNOWN_COLUMNS = {"plane", "case", *_POINT_COLUMNS, *_NORMAL_COLUMNS, *_RESULT_COLUMNS}
_ALIASES = dict(zip(("nx", "ny", "nz", "name"), (*_NORMAL_COLUMNS, "plane"), strict=True))
_NORMAL_PATTERN = re.compile(r"norm|direct|orient|^(dir|vec|axis|n\W?_?[xyz123]$)|_[xyz]$")
_CASE_PATTERN = re.compile(r"case|patient|subj|participant|volunteer|^(scan|study|exam|file|sub$)")


@dataclass(frozen=True)
class Plane:
    """A measurement plane in RAS, with positive flow along its normal.

    An empty `case` applies it to every case.
    """

    name: str
    point_mm: tuple[float, ...]
    normal: tuple[float, ...] | None = None
    case: str = ""


def read_planes(path: Path, case_names: Collection[str] = ()) -> list[Plane]:
    """Read the table. `case_names` serve to recognise a misnamed `case` column."""
    rows = [_resolve_aliases(row) for row in read_table(path, _POINT_COLUMNS[0])]
    planes = []
    used_names = set()
    if len(rows) > MAX_PLANES:
        raise RelumenError(f"{path}: has over {MAX_PLANES:,} planes")
    _check_unknown_columns(path, rows, case_names)
    for number, row in enumerate(rows, start=1):
        name = row.get("plane") or f"Plane {number}"
        case = row.get("case", "")
        with prefix_errors(f"{path}, {name}"):
            point = tuple(parse_number(row, key) for key in _POINT_COLUMNS)
            normal = None
            if any(row.get(key) for key in _NORMAL_COLUMNS):
                normal = tuple(parse_number(row, key) for key in _NORMAL_COLUMNS)
                if not any(normal):
                    raise RelumenError("its normal is zero; omit it for a perpendicular section")
            if (case, name) in used_names:
                raise RelumenError("another plane has that name")
        used_names.add((case, name))
        planes.append(Plane(name, point, normal, case))
    return planes


def format_plane_row(plane: Plane) -> Row:
    """Format a plane as a table row that `read_planes` accepts."""
    coordinates = zip(
        _POINT_COLUMNS + _NORMAL_COLUMNS, plane.point_mm + (plane.normal or ()), strict=False
    )
    return {"plane": plane.name, **dict(coordinates)}


def _resolve_aliases(row: dict[str, str]) -> dict[str, str]:
    return {key if _ALIASES.get(key, key) in row else _ALIASES[key]: row[key] for key in row}


def _check_unknown_columns(
    path: Path, rows: Sequence[dict[str, str]], case_names: Collection[str]
) -> None:
    """Raise if an unknown column may hold the normals or cases that the table otherwise lacks."""
    columns: dict[str, set[str]] = {}
    for row in rows:
        for name in filter(row.get, row):
            columns.setdefault(name, set()).add(row[name].casefold())
    unknown = {name: cells for name, cells in columns.items() if name not in _KNOWN_COLUMNS}
    if columns.keys().isdisjoint(_NORMAL_COLUMNS):
        numeric = [name for name, cells in unknown.items() if all(map(_is_cosine, cells))]
        suspects = [name for name in unknown if _NORMAL_PATTERN.search(name)]
        if suspects := suspects or (numeric if len(numeric) >= 3 else []):
            raise RelumenError(
                f"{path}: unknown column {', '.join(map(repr, suspects))}; a normal must be in "
                f"the columns {', '.join(_NORMAL_COLUMNS)}, so rename or remove it"
            )
    folded_names = {name.casefold() for name in case_names}
    for name, cells in unknown.items() if "case" not in columns else ():
        if _CASE_PATTERN.search(name) or cells & folded_names:
            raise RelumenError(
                f"{path}: unknown column {name!r}; rename it to 'case' if it selects each "
                "plane's case, or else remove it"
            )
    if unknown:
        logger.warning("%s: these columns are ignored: %s", path, ", ".join(map(repr, unknown)))


def _is_cosine(cell: str) -> bool:
    try:
        return abs(parse_number({"": cell}, "")) <= 1
    except RelumenError:
        return False
