"""The images of a BIDS data set, and the metadata that they inherit."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relumen.errors import RelumenError
from relumen.io.bids.names import BidsName
from relumen.io.json_file import read_json_object
from relumen.io.nifti import get_nifti_stem

logger = logging.getLogger(__name__)

DESCRIPTION_NAME = "dataset_description.json"
_LEVELS = ("sub", "ses")  # the entities that have directories, from the root down
_NON_MAGNITUDE_PARTS = ("phase", "real", "imag")

type _Sidecars = list[tuple[BidsName, Path]]


@dataclass(frozen=True)
class BidsImage:
    """A NIfTI file of the data set at `root`, with its `sidecars` from general to specific."""

    root: Path
    path: Path
    name: BidsName
    sidecars: tuple[Path, ...]

    @property
    def stem(self) -> str:
        return get_nifti_stem(self.path) or ""

    def read_metadata(self) -> dict[str, Any]:
        """Merge the sidecars by the inheritance principle: the most specific value wins."""
        return {key: item for path in self.sidecars for key, item in read_json_object(path).items()}


@dataclass(frozen=True)
class InvalidImage:
    """A file with a requested suffix, from which no derivative can be named."""

    path: Path
    error: RelumenError


def normalise_path(path: Path) -> Path:
    """Return `path` as an absolute path. Symbolic links stay, since their names are the data."""
    return Path(os.path.normpath(path.absolute()))


def find_dataset_root(path: Path) -> Path | None:
    """Return the data set of which `path` is the root, a subject or a session directory."""
    directory = normalise_path(path)
    if not directory.is_dir():
        return None
    if _is_entity_directory(directory, "ses") and _is_entity_directory(directory.parent, "sub"):
        directory = directory.parent
    if _is_entity_directory(directory, "sub") and (directory.parent / DESCRIPTION_NAME).exists():
        return directory.parent
    is_root = (directory / DESCRIPTION_NAME).exists() and list_participants(directory)
    return directory if is_root else None


def list_participants(root: Path) -> list[str]:
    """List the labels of the subject directories in `root`."""
    return [path.name.removeprefix("sub-") for path in _list_entity_directories(root, "sub")]


def find_images(
    root: Path, scope: Path, datatypes: Mapping[str, str]
) -> Iterator[BidsImage | InvalidImage]:
    """Yield the magnitude images in the subject directories, in the order of their paths.

    Args:
        root: The data set.
        scope: `root`, or one of its subject or session directories.
        datatypes: The datatype directory of each suffix to find, as in `{"FLAIR": "anat"}`.
    """

    def walk(directory: Path, sidecars: _Sidecars) -> Iterator[BidsImage | InvalidImage]:
        sidecars = sidecars + _list_sidecars(directory)
        depth = len(directory.relative_to(root).parts)
        if depth and directory.is_relative_to(scope):
            for suffix, datatype in datatypes.items():
                yield from _find_datatype_images(root, directory / datatype, suffix, sidecars)
        if not directory.is_relative_to(scope):
            yield from walk(directory / scope.relative_to(directory).parts[0], sidecars)
        elif depth < len(_LEVELS):
            for child in _list_entity_directories(directory, _LEVELS[depth]):
                yield from walk(child, sidecars)

    return walk(root, [])


def _find_datatype_images(
    root: Path, directory: Path, suffix: str, inherited_sidecars: _Sidecars
) -> Iterator[BidsImage | InvalidImage]:
    if not directory.is_dir():
        return
    sidecars = inherited_sidecars + _list_sidecars(directory)
    prefix = "_".join(directory.parent.relative_to(root).parts)
    paths_by_stem: dict[str, list[Path]] = {}
    for path in sorted(directory.iterdir()):
        stem = get_nifti_stem(path) or ""
        if stem.endswith(f"_{suffix}") and not stem.startswith("."):
            paths_by_stem.setdefault(stem, []).append(path)
    for stem, (path, *duplicates) in paths_by_stem.items():
        name = BidsName.parse(stem)
        if name is None or _format_levels(name) != prefix:
            reason = f"is not a BIDS name of the form {prefix}[_<key>-<label>...]_{suffix}"
            yield InvalidImage(path, RelumenError(f"{path}: {reason}; rename it"))
        elif name.entities.get("part") in _NON_MAGNITUDE_PARTS:
            logger.debug("%s is skipped: it is not a magnitude image", path.name)
        elif duplicates:
            reason = f"has the same BIDS name as {duplicates[0].name}"
            yield InvalidImage(path, RelumenError(f"{path}: {reason}; remove one"))
        else:
            applicable = [file for sidecar_name, file in sidecars if sidecar_name.applies_to(name)]
            yield BidsImage(root, path, name, tuple(applicable))


def _format_levels(name: BidsName) -> str:
    return "_".join(f"{key}-{name.entities[key]}" for key in _LEVELS if key in name.entities)


def _list_sidecars(directory: Path) -> _Sidecars:
    """List the JSON files that have BIDS names, those with the fewest entities first."""
    paths = sorted(directory.glob("*.json"))
    sidecars = [(name, path) for path in paths if (name := BidsName.parse(path.stem))]
    return sorted(sidecars, key=lambda sidecar: len(sidecar[0].entities))


def _list_entity_directories(directory: Path, key: str) -> list[Path]:
    return [path for path in sorted(directory.iterdir()) if _is_entity_directory(path, key)]


def _is_entity_directory(path: Path, key: str) -> bool:
    """Accept a malformed label too, so that the images below it are reported as invalid."""
    return path.name.startswith(f"{key}-") and path.is_dir()
