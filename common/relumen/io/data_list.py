"""Case lists in CSV, TSV or plain text files."""

from pathlib import Path
from typing import NamedTuple

from relumen.errors import RelumenError
from relumen.io.table_reader import find_table, read_table_text

_SUFFIXES = (".csv", ".tsv", ".txt")
_PATH_COLUMN = "path"
_CASE_COLUMN = "case"


class CaseListEntry(NamedTuple):
    """One row of a case list."""

    path: Path
    name: str  # empty if the list gives none


def is_data_list(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a case list."""
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def read_data_list(path: Path) -> list[CaseListEntry]:
    """Read a table with the column `path` and optionally `case`, or else one path per line.

    Relative paths are resolved against the list's directory.
    """
    text = read_table_text(path)
    if (table := find_table(text, _PATH_COLUMN, path)) is not None:
        rows = [(row.get(_PATH_COLUMN, ""), row.get(_CASE_COLUMN, "")) for row in table]
    else:
        rows = [(line.strip().strip('"'), "") for line in text.splitlines()]
    entries = []
    for entry_path, name in rows:
        if name and not entry_path:
            raise RelumenError(f"{path}: the case {name} has no path")
        if name.startswith(".") or set(name) & set("/\\") or not (entry_path + name).isprintable():
            raise RelumenError(f"{path}: {name or entry_path!r} cannot be a name or a path")
        if entry_path:
            entries.append(CaseListEntry(path.parent / entry_path.replace("\\", "/"), name))
    if not entries:
        raise RelumenError(f"{path}: lists no case")
    return list(dict.fromkeys(entries))
