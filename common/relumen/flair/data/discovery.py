"""Discovery of the files of training and evaluation data."""

import re
from dataclasses import dataclass
from pathlib import Path

from relumen.errors import RelumenError
from relumen.io.discovery import list_niftis
from relumen.io.nifti import get_nifti_stem

_ROLE_SUFFIX = re.compile(r"(?:^|[_-])(fast|standard|mask|lesions?)$", re.IGNORECASE)


@dataclass(frozen=True)
class ScanFiles:
    """The paths of one scan, or of a fast and standard pair, and of its masks."""

    name: str
    subject: str
    reference: Path  # a clean scan, or the standard scan of a pair
    fast: Path | None = None
    mask: Path | None = None
    lesions: Path | None = None


def find_scans(source: Path) -> list[ScanFiles]:
    """Group `<name>`, or `<name>_fast` and `<name>_standard`, with `_mask` and `_lesions`.

    The subject is the first directory below `source` or, without one, the name up to its first `_`.
    """
    return _find_scan_files(source, needs_reference=True)


def find_noisy_scans(source: Path) -> list[ScanFiles]:
    """Group files as `find_scans` does, but also accept a `_fast` scan without a reference."""
    return _find_scan_files(source, needs_reference=False)


def _find_scan_files(source: Path, needs_reference: bool) -> list[ScanFiles]:
    root = source if source.is_dir() else source.parent
    groups: dict[tuple[str, ...], dict[str, Path]] = {}
    for path in list_niftis(source, recursive=True):
        stem = get_nifti_stem(path) or ""
        match = _ROLE_SUFFIX.search(stem)
        name, role = (stem[: match.start()], match[1].lower()) if match else (stem, "standard")
        files = groups.setdefault((*path.relative_to(root).parts[:-1], name), {})
        existing_path = files.setdefault(role.rstrip("s"), path)
        if existing_path != path:
            raise RelumenError(f"{path}: denotes the same scan as {existing_path}; rename one")
    scans: dict[str, ScanFiles] = {}
    for key, files in groups.items():
        if not needs_reference and "fast" in files:
            files.setdefault("standard", files["fast"])
        scan = _create_scan_files(key, files, root)
        existing = scans.setdefault(scan.name, scan)
        if existing != scan:
            raise RelumenError(
                f"{scan.reference}: has the same scan name as {existing.reference}; rename one"
            )
    return list(scans.values())


def _create_scan_files(key: tuple[str, ...], files: dict[str, Path], root: Path) -> ScanFiles:
    if "standard" not in files:
        raise RelumenError(
            f"{min(files.values())}: no clean or _standard scan of this name in its directory"
        )
    *directories, name = key
    if directories:
        subject = directories[0]
        if not name.startswith(subject):
            name = "_".join([*directories, name]).rstrip("_")
    else:
        name = name or root.resolve().name
        subject = name.split("_")[0]
    return ScanFiles(
        name, subject, files["standard"], files.get("fast"), files.get("mask"), files.get("lesion")
    )
