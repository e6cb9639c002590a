"""Readers of CSV and TSV tables, as spreadsheets and editors save them."""

import csv
import io
import math
from pathlib import Path

from relumen.errors import RelumenError, wrap_errors

MAX_BYTES = 2**24


def read_table_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_BYTES`."""
    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise RelumenError(f"{path}: may have at most {MAX_BYTES:,} bytes")
    with wrap_errors(f"{path}: is not text in UTF-8; save it as CSV UTF-8"):
        return path.read_text(encoding="utf-8-sig")


def find_table(text: str, column: str, path: Path) -> list[dict[str, str]] | None:
    """Parse the rows below the header that contains `column`, or return None if there is none.

    Of comma, semicolon and tab, the delimiter that gives the most columns is used.
    """
    tables = []
    for delimiter in ",;\t":
        with wrap_errors(f"{path}: is not a table"):
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in reader]
        for start, row in enumerate(rows):
            if column in (header := ["_".join(cell.lower().split()) for cell in row]):
                tables.append((header, rows[start + 1 :]))
                break
    if not tables:
        return None
    header, rows = max(tables, key=lambda table: len(table[0]))
    if overlong_row := next((row for row in rows if any(row[len(header) :])), None):
        raise RelumenError(
            f"{path}: the row {overlong_row} has more cells than the header; "
            "quote any that holds a comma"
        )
    return [dict(zip(header, row, strict=False)) for row in rows if any(row)]


def read_table(path: Path, column: str) -> list[dict[str, str]]:
    """Read a table whose header contains `column`, and raise if it has no rows."""
    if not (rows := find_table(read_table_text(path), column, path)):
        raise RelumenError(f"{path}: needs a header with the column {column}, and rows below it")
    return rows


def parse_number(row: dict[str, str], column: str) -> float:
    """Parse a finite number. A comma is a decimal mark, never a thousands separator."""
    cell = row.get(column, "")
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RelumenError(f"{column} is {cell!r}, which is not a number")
    return number
