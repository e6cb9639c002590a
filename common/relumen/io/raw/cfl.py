"""BART's files: complex floats in `<name>.cfl`, with their shape in `<name>.hdr`."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relumen.data.kspace import check_size
from relumen.errors import RelumenError, prefix_errors
from relumen.io.atomic import stage_files
from relumen.io.discovery import find_sibling_file

_MAX_HEADER_BYTES = 2**16


def read_cfl(path: Path) -> NDArray[np.complex64]:
    """Read an array stored as (read, phase, slice, coil) into (coil, read, phase, slice)."""
    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    with prefix_errors(path):
        header_path = find_sibling_file(path, f"{path.stem}.hdr")
    sizes = [*_read_dimensions(header_path), 1, 1, 1]
    if any(size != 1 for size in sizes[4:]):
        raise RelumenError(f"{header_path}: has more dimensions than read, phase, slice and coil")
    check_size(sizes[3], sizes[:3], header_path)
    actual_size = path.stat().st_size
    expected_size = np.dtype(np.complex64).itemsize * math.prod(sizes)
    if actual_size != expected_size:
        raise RelumenError(
            f"{path}: has {actual_size:,} bytes, but {header_path.name} declares {expected_size:,}"
        )
    kspace = np.empty((sizes[3], *sizes[:3]), np.complex64)
    with path.open("rb") as file:
        for coil in kspace:
            stored = np.fromfile(file, "<c8", coil.size).reshape(coil.shape[::-1])
            for line in range(coil.shape[1]):  # a plane at a time stays in the cache
                coil[:, line] = stored[:, line].T
    return kspace


def write_cfl(path: Path, coils: NDArray[np.complexfloating]) -> None:
    """Write `coils`, shaped (coil, read, phase, slice), and its `.hdr` file."""
    stored = np.moveaxis(coils, 0, 3).astype("<c8", order="F")
    with stage_files(path.parent) as staging_directory:
        stored.T.tofile(staging_directory / path.name)
        text = f"# Dimensions\n{' '.join(map(str, stored.shape))}\n"
        (staging_directory / path.name).with_suffix(".hdr").write_text(text)


def _read_dimensions(header_path: Path) -> list[int]:
    with header_path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(_MAX_HEADER_BYTES).splitlines() if line.strip()]
    try:
        title_index = [line.lstrip("# ").lower() for line in lines].index("dimensions")
        return [int(size) for size in lines[title_index + 1].split()]
    except (ValueError, IndexError) as error:
        raise RelumenError(f"{header_path}: has no line of integers after # Dimensions") from error
