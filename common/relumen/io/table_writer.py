"""Tables: CSV files for spreadsheets, and Markdown for the terminal and the docs."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from relumen.io.atomic import write_bytes

Row = Mapping[str, str | float]


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write a column for each key of any row. A missing key gives an empty cell."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _format_csv_cell(value) for key, value in row.items()} for row in rows)
    write_bytes(path, text.getvalue().encode())


def print_table(
    columns: Sequence[str], rows: Sequence[tuple[str, Sequence[float]]], decimals: int | None = None
) -> None:
    """Print labelled rows as Markdown. By default, larger values get fewer decimals."""
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for label, values in rows:
        cells = [_format_markdown_cell(value, decimals) for value in values]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def _format_markdown_cell(value: float, decimals: int | None) -> str:
    if math.isnan(value):
        return ""
    if decimals is None:
        decimals = 2 if value < 10 else 1 if value < 20 else 0
    return f"{value:.{decimals}f}"


def _format_csv_cell(value: str | float) -> str:
    if isinstance(value, str):
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return f"{value:.6g}"
