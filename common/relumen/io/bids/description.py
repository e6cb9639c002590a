"""The top-level files of a derivative data set, and where one may be written."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import write_bytes
from relumen.io.bids.dataset import DESCRIPTION_NAME
from relumen.io.json_file import encode_json_object, read_json_object
from relumen.version import __version__

SOURCE_LINK = "source"  # the source data set's name in BIDS URIs
_BIDS_VERSION = "1.10.1"
_PIPELINE_NAME = "relumen"
_README = """\
Denoised images, written by Relumen. For research use only; not for diagnosis.

Open index.html to review the cases. Each image's sidecar lists its sources, settings and warnings.
The source data set is named in dataset_description.json.
"""


def prepare_derivative_dataset(
    output_directory: Path, source_root: Path, ignore_patterns: Sequence[str]
) -> None:
    """Create or update the description, README and `.bidsignore`. The user's additions stay.

    Raises:
        RelumenError: If `output_directory` is, or is part of, any data set other than Relumen's
            derivatives of `source_root`. Nothing is written then.
    """
    with wrap_errors(f"{output_directory}: cannot be used for BIDS derivatives"):
        _validate_location(output_directory, source_root)
        description = _read_own_description(output_directory, source_root)
        description = _update_description(description, output_directory, source_root)
        _write_if_changed(output_directory / DESCRIPTION_NAME, encode_json_object(description))
        _extend_ignore_file(output_directory / ".bidsignore", ignore_patterns)
        if not any(output_directory.glob("README*")):
            write_bytes(output_directory / "README", _README.encode())


def _create_location_error(output_directory: Path, reason: str, source_root: Path) -> RelumenError:
    suggestion = source_root / "derivatives" / _PIPELINE_NAME
    example = (
        "" if suggestion.resolve() == output_directory.resolve() else f", such as {suggestion}"
    )
    return RelumenError(f"{output_directory}: {reason}; choose another output directory{example}")


def _validate_location(output_directory: Path, source_root: Path) -> None:
    directory = output_directory.resolve()
    if directory == source_root.resolve():
        raise _create_location_error(output_directory, "is the input data set", source_root)
    enclosing = next((path for path in directory.parents if _has_description(path)), None)
    if enclosing and not directory.is_relative_to(enclosing / "derivatives"):
        reason = f"is inside the data set {enclosing}, but not in its derivatives directory"
        raise _create_location_error(output_directory, reason, source_root)


def _has_description(directory: Path) -> bool:
    return os.path.lexists(directory / DESCRIPTION_NAME)


def _read_own_description(output_directory: Path, source_root: Path) -> dict[str, Any]:
    """Return the description that an earlier run wrote, or an empty one for a new data set."""
    # Listed first, since a concurrent run writes its description before any subject.
    has_subjects = any(path.is_dir() for path in output_directory.glob("sub-*"))
    if not _has_description(output_directory):
        if has_subjects:
            reason = f"holds sub-* directories, but no {DESCRIPTION_NAME} of Relumen's"
            raise _create_location_error(output_directory, reason, source_root)
        return {}
    description = read_json_object(output_directory / DESCRIPTION_NAME)
    match description:
        case {"DatasetType": "derivative", "GeneratedBy": [{"Name": str(name)}, *_]}:
            if name != _PIPELINE_NAME:
                reason = f"holds the derivatives of {name}"
            elif other_source := _find_other_source(description, output_directory, source_root):
                reason = f"holds the derivatives of another data set, {other_source}"
            else:
                return description
        case _:
            reason = "is a BIDS data set that Relumen did not generate"
    raise _create_location_error(output_directory, reason, source_root)


def _find_other_source(
    description: dict[str, Any], output_directory: Path, source_root: Path
) -> Path | None:
    """Return the linked source if it is not `source_root`. One that has moved does not count."""
    link = urlsplit(description.get("DatasetLinks", {}).get(SOURCE_LINK, ""))
    linked_root = (output_directory / url2pathname(link.path)).resolve()
    is_other = link.path and _has_description(linked_root) and not linked_root.samefile(source_root)
    return linked_root if is_other else None


def _update_description(
    description: dict[str, Any], output_directory: Path, source_root: Path
) -> dict[str, Any]:
    link = _create_link(output_directory.resolve(), source_root.resolve())
    pipeline, *other_pipelines = description.get("GeneratedBy", [{"Name": _PIPELINE_NAME}])
    return {
        "Name": "Relumen derivatives",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        **description,
        "GeneratedBy": [pipeline | {"Version": __version__}, *other_pipelines],
        "DatasetLinks": description.get("DatasetLinks", {}) | {SOURCE_LINK: link},
    }


def _create_link(output_directory: Path, source_root: Path) -> str:
    """Return a relative URI if one directory contains the other, so that they can move together."""
    if output_directory.is_relative_to(source_root) or source_root.is_relative_to(output_directory):
        return quote(source_root.relative_to(output_directory, walk_up=True).as_posix())
    return source_root.as_uri()


def _extend_ignore_file(path: Path, patterns: Sequence[str]) -> None:
    lines = path.read_bytes().splitlines() if path.exists() else []
    if missing := [line for line in map(str.encode, patterns) if line not in lines]:
        write_bytes(path, b"\n".join([*lines, *missing, b""]))


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        write_bytes(path, content)
