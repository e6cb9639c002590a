"""A case's record: the provenance of its results, and whether they are up to date."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from relumen.bundle.package_copy import read_package_files
from relumen.data.quality import CaseStatus, QualityWarning
from relumen.errors import RelumenError, wrap_errors
from relumen.inference.cases import Case
from relumen.inference.predictor import Predictor

FORMAT_VERSION = 1
_RESULT_DETERMINING_KEYS = ("input_sha256", "code_sha256", "bundle", "weights_sha256", "settings")
Record = dict[str, Any]


def describe_run(predictor: Predictor, bundle_root: str | Path) -> Record:
    """Return the fields that the records of one run have in common."""
    path = Path(bundle_root, "configs", "metadata.json")
    if not path.is_file():
        raise RelumenError(
            f"{path}: no such file; run from the bundle's directory, or give --bundle_root"
        )
    metadata = json.loads(path.read_bytes())
    return {
        "bundle": metadata["name"],
        "bundle_version": metadata["version"],
        "weights_sha256": predictor.weights_sha256,
        "settings": predictor.settings,
    }


def create_record(case: Case, run: Mapping[str, Any]) -> Record:
    """Return the record of `case` without its outcome, as it would be read back from JSON."""
    # A series is identified by its name. A path is hashed, since it may name the patient.
    identity = case.series[0].name.encode() if case.series else bytes(case.path.resolve())
    record = {
        "format_version": FORMAT_VERSION,
        "case": case.name,
        "input": case.label,
        "input_sha256": _hash_bytes(sorted(map(_hash_file, case.inputs))),
        "input_path_sha256": _hash_bytes([identity]),
        "code_sha256": _hash_package(),
        **run,
    }
    return dict(json.loads(json.dumps(record)))


def write_record(
    path: Path,
    record: Record,
    status: CaseStatus,
    warnings: Sequence[QualityWarning],
    measurements: Mapping[str, Any],
) -> None:
    """Write `record` with the case's outcome, and the sizes and hashes of the files beside it."""
    outcome = {
        "status": status,
        "warnings": [asdict(warning) for warning in warnings],
        "measurements": measurements,
        "files": get_file_sizes(path.parent),
        "files_sha256": {item.name: _hash_result(item) for item in sorted(path.parent.iterdir())},
    }
    path.write_text(json.dumps(record | outcome, indent=2) + "\n")


def read_record(path: Path) -> Record:
    """Read a record. A missing or damaged one is empty."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def get_warnings(record: Record) -> list[QualityWarning]:
    """Return the warnings of `record`. Records without a status have none."""
    return [QualityWarning(item["check"], item["message"]) for item in record.get("warnings", [])]


def is_failure(record: Record) -> bool:
    """Return whether `record` is that of a failed case."""
    return record.get("status") == CaseStatus.FAILED


def is_done(record: Record, path: Path) -> bool:
    """Return whether the record at `path` has the same provenance, and all its files exist.

    Raises:
        RelumenError: If the record at `path` belongs to another input.
    """
    previous = read_record(path)
    if is_failure(previous):
        return False
    keys = ("input_sha256", "input_path_sha256")
    if all(previous.get(key, record[key]) != record[key] for key in keys):
        raise RelumenError(
            f"{path.parent}: holds the results of another input named {record['case']}; choose "
            "another output directory, or give both inputs in one list"
        )
    is_same = all(previous.get(key) == record[key] for key in _RESULT_DETERMINING_KEYS)
    return is_same and previous["files"].items() <= get_file_sizes(path.parent).items()


def is_unmodified_result(path: Path, record: Record) -> bool:
    """Return whether `record` lists `path`, with its present size and, if it has one, hash."""
    with suppress(OSError, RelumenError):
        if record.get("files", {}).get(path.name) == _get_size(path):
            expected_hash = record.get("files_sha256", {}).get(path.name)
            return expected_hash is None or expected_hash == _hash_result(path)
    return False


def get_file_sizes(directory: Path) -> dict[str, int]:
    """Return the size in bytes of each entry of `directory`; a subdirectory's is its files' sum."""
    return {item.name: _get_size(item) for item in sorted(directory.iterdir()) if item.exists()}


def _list_files(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def _get_size(path: Path) -> int:
    return sum(file.stat().st_size for file in _list_files(path))


def _hash_result(path: Path) -> str:
    """Return the SHA-256 of a file, or of the hashes of a directory's files."""
    digests = [_hash_file(file) for file in _list_files(path)]
    return _hash_bytes(digests) if path.is_dir() else digests[0].hex()


def _hash_file(path: Path) -> bytes:
    with wrap_errors(f"{path}: cannot be read"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@cache
def _hash_package() -> str:
    return _hash_bytes(read_package_files().values())


def _hash_bytes(chunks: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()
