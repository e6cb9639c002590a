"""The copy of this package that a bundle's zip contains."""

from pathlib import Path

from relumen.errors import RelumenError

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_FILE_PATTERNS = ("**/*.py", "**/*.pyi", "reporting/templates/*.*", "studies/plans/*.yaml")


def read_package_files(directory: Path = PACKAGE_DIRECTORY) -> dict[Path, bytes]:
    """Return the contents of the package's source and data files, by their relative paths."""
    paths = sorted(path for pattern in _FILE_PATTERNS for path in directory.glob(pattern))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def require_matching_package(bundle_root: str | Path) -> None:
    """Raise if the bundle's copy of the package differs from the one that is already imported."""
    directory = Path(str(bundle_root), PACKAGE_DIRECTORY.name).resolve()
    if not (directory / "__init__.py").is_file() or directory == PACKAGE_DIRECTORY:
        return
    if read_package_files(directory) != read_package_files():
        raise RelumenError(
            f"{directory}: is another version than {PACKAGE_DIRECTORY}, which this process has "
            "already loaded; use bundles of one release, or a process for each"
        )
