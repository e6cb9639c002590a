"""MR references from the Lausanne TOF-MRA cohort (Di Noto et al., Neuroinformatics 2022)."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from relumen.data.volume import create_volume, get_spacing_mm, has_orientation, mark_orientation
from relumen.errors import RelumenError, wrap_errors
from relumen.evaluation.dataset_preparation import (
    SPLITS,
    DatasetCase,
    DatasetCredit,
    assign_split,
    prepare_cases,
    select_splits,
)
from relumen.io.discovery import walk_directory
from relumen.io.nifti import get_nifti_stem, read_nifti
from relumen.mrpet.data.references import Labels, Reference

logger = logging.getLogger(__name__)
CREDIT = DatasetCredit(
    "Lausanne TOF-MRA Aneurysm Cohort", "10.18112/openneuro.ds003949.v1.0.0", "CC0"
)

_FILE_NAME = re.compile(r"sub-[a-zA-Z0-9]+_(?:(?P<entities>[\w-]+)_)?angio\.nii(\.gz)?")
_SCANNER_FIELDS = ("Manufacturer", "ManufacturersModelName", "MagneticFieldStrength")
_MAX_POINTER_BYTES = 1024
_MIN_AXIS_LENGTH = 32  # a smaller simulated scan has no calibration region for coil maps


def prepare_lausanne_tof(source: Path, output_dir: Path, splits: Sequence[str] = SPLITS) -> None:
    """Write a reference to `<output_dir>/<split>/<subject>/<session>/` for each angiogram."""
    cases = []
    unfetched_paths = []
    for case in select_splits(_find_cases(source), splits, source):
        if _is_unfetched(case.sources[0]) and not case.get_directory(output_dir).is_dir():
            unfetched_paths.append(case.sources[0])
        else:
            cases.append(case)
    if unfetched_paths:
        message = (
            f"{source}: {len(unfetched_paths)} of {len(unfetched_paths) + len(cases)} angiograms "
            f"are git-annex links without content, such as {unfetched_paths[0].name}; "
            "fetch them with `datalad get`"
        )
        if not cases:
            raise RelumenError(message)
        logger.warning("%s. They are skipped.", message)
    prepare_cases(cases, _write_reference, CREDIT, output_dir)


def _find_cases(source: Path) -> list[DatasetCase]:
    """Find the raw angiograms, which excludes the processed copies in derivatives/."""
    sources: dict[tuple[str, str], list[Path]] = {}
    for subject_directory in sorted(filter(Path.is_dir, source.glob("sub-*"))):
        for path in walk_directory(subject_directory, lambda path: path.parent.name == "anat", 2):
            if match := _FILE_NAME.fullmatch(path.name):
                key = (subject_directory.name, match["entities"] or "angio")
                sources.setdefault(key, []).append(path)
    if not sources:
        raise RelumenError(
            f"{source}: no sub-*/ses-*/anat/*_angio.nii.gz; give the root directory of ds003949"
        )
    return [
        DatasetCase(assign_split(subject), subject, scan, tuple(paths))
        for (subject, scan), paths in sources.items()
    ]


def _is_unfetched(path: Path) -> bool:
    """Return whether `path` is a dangling git-annex link, or a text file that stands for one."""
    if not path.is_file():
        return path.is_symlink() and "annex/objects/" in path.readlink().as_posix()
    with suppress(OSError):  # reading the image reports this, and fails only its case
        return path.stat().st_size < _MAX_POINTER_BYTES and b"annex/objects/" in path.read_bytes()
    return False


def _write_reference(case: DatasetCase, directory: Path) -> dict[str, Any]:
    """Write the angiogram's voxels unchanged, with the readout first and even axis lengths."""
    path, *duplicate_paths = case.sources
    if duplicate_paths:
        raise RelumenError(f"{path}: denotes the same scan as {duplicate_paths[0]}; remove one")
    sidecar = _read_sidecar(path)
    volume = read_nifti(path)
    if min(volume.shape) < _MIN_AXIS_LENGTH:
        raise RelumenError(
            f"{path}: each axis needs {_MIN_AXIS_LENGTH} voxels, got {tuple(volume.shape)}"
        )
    # dcm2niix stores an axial slice's rows along axis 0. ROW is the usual phase encoding of TOF.
    is_readout_first = sidecar.get("InPlanePhaseEncodingDirectionDICOM") in ("COL", "COLUMN")
    axes = [0, 1, 2] if is_readout_first else [1, 0, 2]
    voxels = volume.numpy()[tuple(slice(size - size % 2) for size in volume.shape)]
    if not (np.isfinite(voxels).all() and voxels.max() > 0):
        raise RelumenError(f"{path}: is empty, or has values that are not finite")
    mra = create_volume(voxels.transpose(axes), volume.affine.numpy()[:, [*axes, 3]])
    mark_orientation(mra, has_orientation(volume))
    # The scanners zero-fill k-space, so undersampling the stored matrix would be too easy.
    is_halved = min(mra.shape) >= 2 * _MIN_AXIS_LENGTH
    Reference(mra, None, None, Labels(halved=is_halved)).write(directory)
    return {
        "spacing_mm": [round(size, 4) for size in get_spacing_mm(mra)],
        "scanner": {field: sidecar[field] for field in _SCANNER_FIELDS if field in sidecar},
    }


def _read_sidecar(image_path: Path) -> dict[str, Any]:
    path = image_path.with_name(f"{get_nifti_stem(image_path)}.json")
    if not path.is_file():
        return {}
    with wrap_errors(f"{path}: is not a JSON object"):
        return dict(json.loads(path.read_bytes()))
