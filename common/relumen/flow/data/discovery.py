"""Discovery of high-resolution flows for training or evaluation, and of their scans."""

from dataclasses import dataclass
from pathlib import Path

from relumen.errors import RelumenError
from relumen.io.discovery import list_files
from relumen.io.flow.hdf5 import SUFFIXES

REFERENCE_SUFFIX = "_HR"
SCAN_SUFFIX = "_LR"


@dataclass(frozen=True)
class PairFiles:
    """Holds the paths of a high-resolution reference and of its low-resolution scan, if any."""

    name: str
    subject: str
    reference_path: Path
    scan_path: Path | None


def find_pairs(root: Path) -> list[PairFiles]:
    """Find each `<case>_HR.h5`, with the `<case>_LR.h5` or `<case>.h5` in the same directory.

    Each subdirectory of `root` is one subject, and so is each case directly in `root`.
    """
    directory = root.parent if root.is_file() else root
    paths = list_files(
        directory, lambda path: path.suffix.lower() in SUFFIXES, ".h5", recursive=True
    )
    paths_by_stem = {(path.parent, path.stem.lower()): path for path in paths}
    pairs = []
    for path in paths:
        if not path.stem.upper().endswith(REFERENCE_SUFFIX) or root not in (directory, path):
            continue
        stem = path.stem[: -len(REFERENCE_SUFFIX)]
        scan_path = paths_by_stem.get((path.parent, (stem + SCAN_SUFFIX).lower()))
        scan_path = scan_path or paths_by_stem.get((path.parent, stem.lower()))
        components = (*path.relative_to(directory).parts[:-1], stem)
        subject = components[0]
        name = stem if stem.startswith(subject) and len(components) < 3 else "_".join(components)
        pairs.append(PairFiles(name, subject, path, scan_path))
    if not pairs:
        raise RelumenError(
            f"{root}: no high-resolution flow; expected a file named <case>{REFERENCE_SUFFIX}.h5"
        )
    return pairs
