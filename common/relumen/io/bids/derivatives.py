"""Publishing result images and their sidecars in a derivative data set."""

import hashlib
import logging
import shutil
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import stage_files
from relumen.io.bids.dataset import BidsImage
from relumen.io.bids.description import SOURCE_LINK
from relumen.io.json_file import encode_json_object, read_json_object
from relumen.io.nifti import read_nifti_header

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PROVENANCE_KEY = "Relumen"
# These describe the source file or refer to its data set, or identify the patient.
_SOURCE_ONLY_KEYS = frozenset({
    "AccessionNumber", "B0FieldIdentifier", "B0FieldSource", "BasedOn", "BidsGuess", "IntendedFor",
    "PatientBirthDate", "PatientID", "PatientName", "RawSources", "global", "time",
})  # fmt: skip
_GRID_KEYS = frozenset({
    "EffectiveEchoSpacing", "ReconMatrixPE", "SliceThickness", "SliceTiming",
    "SpacingBetweenSlices",
})  # fmt: skip
_SPATIAL_KEYS = frozenset({"Resolution", "SpatialReference"})


@dataclass(frozen=True)
class Derivative:
    """A result file that a case may have, and how the derivative data set stores it.

    Args:
        result_name: The file is `<case>_<result_name>.nii.gz` in the case directory.
        source: The image whose directory, entities and metadata it takes.
        desc: The value of its `desc` entity.
        description: The sidecar's `Description`.
        suffix: Replaces the source's suffix. Only spatial metadata is inherited then.
        metadata: Further fields of the sidecar.
    """

    result_name: str
    source: BidsImage
    desc: str
    description: str
    suffix: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def get_path(self, output_directory: Path) -> Path:
        """Return the path of the image in the derivative data set at `output_directory`."""
        directory = output_directory / self.source.path.parent.relative_to(self.source.root)
        return directory / f"{self.source.name.format_derivative(self.desc, self.suffix)}.nii.gz"


@dataclass(frozen=True)
class ResultFile:
    """An image in a case directory."""

    path: Path
    sha256: str


def publish_derivatives(
    output_directory: Path,
    derivatives: Sequence[Derivative],
    results: Mapping[str, ResultFile],
    provenance: Mapping[str, Any],
    protected_paths: Container[Path],
) -> None:
    """Make the data set hold one case's current results, and none of its earlier ones.

    Args:
        output_directory: The derivative data set.
        derivatives: All results that the case may have. Their sources are each one's `Sources`.
        results: The files that it has, by `result_name`.
        provenance: Stored in each sidecar. An image is republished if this changes.
        protected_paths: From `collect_ancestor_paths`.

    Raises:
        RelumenError: If a file of the user's would be replaced. Nothing is published then.
    """
    sources = list(dict.fromkeys(_format_uri(derivative.source) for derivative in derivatives))
    updates = []
    for derivative in derivatives:
        path = derivative.get_path(output_directory)
        if (result := results.get(derivative.result_name)) is None:
            continue
        stamp = {"format_version": FORMAT_VERSION, **provenance, "sha256": result.sha256}
        if path.exists() and read_provenance(path) == stamp:
            continue
        if path.exists() and _hash_file(path) not in (result.sha256, _get_published_hash(path)):
            raise RelumenError(
                f"{path}: was modified, or not written by Relumen; move it to get the new result"
            )
        sidecar = _create_sidecar(derivative, result.path)
        updates.append((result.path, path, sidecar | {"Sources": sources, PROVENANCE_KEY: stamp}))
    for result_path, path, sidecar in updates:
        with stage_files(path.parent, protected_paths, commit_marker=path.name) as directory:
            _get_sidecar_path(directory / path.name).write_bytes(encode_json_object(sidecar))
            shutil.copyfile(result_path, directory / path.name)
    for derivative in derivatives:
        if derivative.result_name not in results:
            _remove_stale_image(derivative.get_path(output_directory))


def read_provenance(image_path: Path) -> dict[str, Any]:
    """Return the provenance in the sidecar of a published image. Without one, it is empty."""
    with suppress(RelumenError, LookupError, TypeError, ValueError):
        return dict(read_json_object(_get_sidecar_path(image_path))[PROVENANCE_KEY])
    return {}


def _create_sidecar(derivative: Derivative, result_path: Path) -> dict[str, Any]:
    metadata = derivative.source.read_metadata()
    keys = metadata.keys() - _SOURCE_ONLY_KEYS
    if _read_grid_shape(result_path) != _read_grid_shape(derivative.source.path):
        keys -= _GRID_KEYS
    if derivative.suffix:
        keys &= _SPATIAL_KEYS
    sidecar = {key: value for key, value in metadata.items() if key in keys}
    if isinstance(reference := sidecar.get("SpatialReference"), str):
        sidecar["SpatialReference"] = reference.replace("bids::", f"bids:{SOURCE_LINK}:")
    if not derivative.suffix:
        sidecar.setdefault("SkullStripped", False)
    return {**sidecar, **derivative.metadata, "Description": derivative.description}


def _remove_stale_image(path: Path) -> None:
    if not path.exists():
        return
    if _hash_file(path) != _get_published_hash(path):
        logger.warning("%s is not a result of this run. It was kept, since it was modified", path)
        return
    with wrap_errors(f"{path}: cannot be removed"):
        path.unlink()
        _get_sidecar_path(path).unlink()


def _format_uri(image: BidsImage) -> str:
    return f"bids:{SOURCE_LINK}:{image.path.relative_to(image.root).as_posix()}"


def _get_sidecar_path(image_path: Path) -> Path:
    return image_path.with_name(image_path.name.replace(".nii.gz", ".json"))


def _get_published_hash(image_path: Path) -> str | None:
    return read_provenance(image_path).get("sha256")


def _read_grid_shape(path: Path) -> tuple[int, ...]:
    return tuple(read_nifti_header(path).get_data_shape()[:3])


def _hash_file(path: Path) -> str:
    with wrap_errors(f"{path}: cannot be read"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
