"""Discovery of input files."""

from collections.abc import Callable
from pathlib import Path

from relumen.errors import RelumenError
from relumen.io.nifti import get_nifti_stem

_MAX_SEARCH_DEPTH = 4


def list_niftis(source: Path, recursive: bool = False) -> list[Path]:
    """List the NIfTI files of `source`, and raise if there are none."""
    return list_files(
        source, lambda path: get_nifti_stem(path) is not None, ".nii or .nii.gz", recursive
    )


def list_files(
    source: Path, predicate: Callable[[Path], bool], file_type: str, recursive: bool = False
) -> list[Path]:
    """Call `find_files`, and raise an error that names `file_type` if it finds none."""
    if not (matches := find_files(source, predicate, recursive)):
        raise create_no_input_error(source, file_type)
    return matches


def find_files(
    source: Path, predicate: Callable[[Path], bool], recursive: bool = False
) -> list[Path]:
    """Find the files that satisfy `predicate`: `source` itself, or its non-hidden files, sorted."""
    if not source.exists():
        raise RelumenError(f"{source}: no such file or directory")
    if source.is_dir():
        return walk_directory(source, predicate, depth=_MAX_SEARCH_DEPTH if recursive else 0)
    return [source] if predicate(source) else []


def find_sibling_file(path: Path, name: str) -> Path:
    """Find the file `name` in the directory of `path`, ignoring letter case as Windows does."""
    candidates = [
        sibling for sibling in path.parent.iterdir() if sibling.name.lower() == name.lower()
    ]
    matches = [sibling for sibling in candidates if sibling.name == name] or candidates
    if len(matches) != 1 or not matches[0].is_file():
        raise RelumenError(f"{name[:80]} is not in the same directory")
    return matches[0]


def create_no_input_error(source: Path, file_type: str, is_directory: bool = False) -> RelumenError:
    """Create the error for a `source` without any file of `file_type`.

    `is_directory` is needed for a redacted `source`, which does not exist on disk.
    """
    if is_directory or source.is_dir():
        return RelumenError(f"{source}: no {file_type} file in this directory")
    return RelumenError(f"{source}: not a {file_type} file")


def walk_directory(directory: Path, predicate: Callable[[Path], bool], depth: int) -> list[Path]:
    """List the non-hidden files that satisfy `predicate`, at most `depth` subdirectories deep."""
    # `Path.rglob` would skip symlinked directories, from which cohorts are often assembled.
    matches = []
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            matches += walk_directory(path, predicate, depth - 1) if depth else []
        elif predicate(path):
            matches.append(path)
    return matches
