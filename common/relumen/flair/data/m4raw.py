"""Fast and standard pairs from the repeated 0.3 T scans of M4Raw (Lyu et al., Sci Data 2023)."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.kspace import check_size
from relumen.data.volume import create_volume, mark_orientation
from relumen.errors import RelumenError, wrap_errors
from relumen.evaluation.dataset_preparation import (
    SPLITS,
    DatasetCase,
    DatasetCredit,
    assign_split,
    prepare_cases,
    select_splits,
)
from relumen.flair.data.repetitions import estimate_repetition_motion
from relumen.io.discovery import find_files
from relumen.io.hdf5 import open_hdf5
from relumen.io.nifti import write_nifti
from relumen.io.raw.fastmri import is_fastmri
from relumen.physics.fourier import ifft_centred
from relumen.transforms.grid import Grid

logger = logging.getLogger(__name__)
CREDIT = DatasetCredit("M4Raw", "10.5281/zenodo.8056074", "CC BY 4.0")

# The protocol of every scan. The XML header is not valid ISMRMRD, so it is not read.
_FIELD_OF_VIEW_MM = 240.0
_SLICE_SPACING_MM = 6.0  # a thickness of 5 mm and a gap of 1 mm

_MAX_THROUGH_PLANE_MM = _SLICE_SPACING_MM / 4  # interpolation cannot recover thick slices
_MIN_SLICE_COUNT = 4
_MIN_CORRELATION = 0.5
# Repetitions count from 01. Some tools store their average as 00.
_FILE_NAME = re.compile(r"(?P<subject>\d+)_(?P<contrast>FLAIR|T1|T2|GRE)(?!00)\d\d\.h5")
_SUBSET_NAME = re.compile(r"(?:^|_)(train|val|validation|test|motion)$", re.IGNORECASE)


def prepare_m4raw(
    source: Path,
    output_dir: Path,
    contrasts: Sequence[str] = ("FLAIR",),
    splits: Sequence[str] = SPLITS,
) -> None:
    """Write a pair to `<output_dir>/<split>/<subject>/<contrast>/` for each scan in `source`."""
    cases = [case for case in _find_cases(source) if case.scan in contrasts]
    if not cases:
        raise RelumenError(
            f"{source}: no file named like 2022061003_{contrasts[0]}01.h5 outside the motion "
            "subset; extract M4Raw's archives into this directory"
        )
    prepare_cases(select_splits(cases, splits, source), _write_pair, CREDIT, output_dir)


def _find_cases(source: Path) -> list[DatasetCase]:
    """Group the repetitions, and give each subject its published split if `source` has those."""
    repetitions: dict[tuple[str, str], list[Path]] = {}
    subsets: dict[str, set[str]] = {}
    for path in find_files(source, lambda path: path.suffix == ".h5", recursive=True):
        if match := _FILE_NAME.fullmatch(path.name):
            repetitions.setdefault((match["subject"], match["contrast"]), []).append(path)
            subsets.setdefault(match["subject"], set()).update(_find_subset(path, source))
    has_published_splits = any(names - {"motion"} for names in subsets.values())
    splits = {}
    for subject, names in subsets.items():
        if len(names) > 1:
            raise RelumenError(
                f"{source}: subject {subject} is in the subsets {' and '.join(sorted(names))}"
            )
        if names - {"motion"}:
            (splits[subject],) = names
        elif not names and not has_published_splits:
            splits[subject] = assign_split(subject)
    if skipped_count := len(subsets) - len(splits):
        logger.info("Subjects skipped, since they are in no published split: %d", skipped_count)
    return [
        DatasetCase(splits[subject], subject, contrast, tuple(sorted(paths, key=lambda p: p.name)))
        for (subject, contrast), paths in sorted(repetitions.items())
        if subject in splits
    ]


def _find_subset(path: Path, source: Path) -> set[str]:
    """Return the subset that the nearest directory of `path` within `source` names, if any."""
    for name in reversed([source.resolve().name, *path.relative_to(source).parts[:-1]]):
        if match := _SUBSET_NAME.search(name):
            subset = match[1].lower()
            return {"validation" if subset == "val" else subset}
    return set()


def _write_pair(case: DatasetCase, directory: Path) -> dict[str, Any]:
    """Write the first repetition as `fast`, and the mean of the aligned others as `standard`."""
    fast_path, *other_paths = case.sources
    if not other_paths:
        raise RelumenError(f"{fast_path}: has no other repetition to serve as its reference")
    volumes = _read_repetitions(case.sources)
    fast = volumes[fast_path]
    grid = Grid(tuple(fast.shape), fast.affine.numpy())
    aligned_volumes = []
    measurements = {}
    for path in other_paths:
        motion = estimate_repetition_motion(volumes[path], fast)
        is_used = motion.through_plane_mm <= _MAX_THROUGH_PLANE_MM
        if is_used:
            aligned_volumes.append(grid.transform(motion.matrix).resample(volumes[path], order=3))
        else:
            logger.warning(
                "%s: excluded, since it moved %.1f mm across slices", path, motion.through_plane_mm
            )
        measurements[path.name] = {
            "in_plane_mm": round(motion.in_plane_mm, 3),
            "through_plane_mm": round(motion.through_plane_mm, 3),
            "in_reference": is_used,
        }
    if not aligned_volumes:
        raise RelumenError(
            f"{fast_path}: every other repetition moved more than {_MAX_THROUGH_PLANE_MM} mm "
            "across slices"
        )
    standard = create_volume(torch.stack(aligned_volumes).mean(0).relu().numpy(), grid.affine)
    for name, volume in (("fast", fast), ("standard", standard)):
        write_nifti(directory / f"{name}.nii.gz", mark_orientation(volume, is_known=False))
    return {"reference_repetitions": len(aligned_volumes), "motion": measurements}


def _read_repetitions(paths: Sequence[Path]) -> dict[Path, MetaTensor]:
    """Read scans that must show the same anatomy on one grid, with independent noise."""
    volumes: dict[Path, MetaTensor] = {}
    for path in paths:
        volume = _read_magnitude(path)
        for other_path, other in volumes.items():
            if volume.shape != other.shape:
                raise RelumenError(f"{path}: its matrix differs from that of {other_path}")
            if path.name == other_path.name or torch.equal(volume, other):
                raise RelumenError(f"{path}: is the same repetition as {other_path}; remove one")
            correlation = np.corrcoef(volume.numpy().ravel(), other.numpy().ravel())[0, 1]
            if not correlation >= _MIN_CORRELATION:
                raise RelumenError(
                    f"{path}: is not a repetition of {other_path}: their correlation is "
                    f"{correlation:.2f}"
                )
        volumes[path] = volume
    return volumes


def _read_magnitude(path: Path) -> MetaTensor:
    """Compute the coils' root sum of squares, with the axes (phase, readout, slice)."""
    with open_hdf5(path) as file, wrap_errors(f"{path}: truncated, damaged or not an M4Raw file"):
        if not is_fastmri(file):
            raise RelumenError(f"{path}: has no dataset `kspace`")
        dataset = file["kspace"]
        if dataset.dtype.kind != "c" or dataset.ndim != 4 or len(dataset) < _MIN_SLICE_COUNT:
            raise RelumenError(
                f"{path}: `kspace` must be complex and (slice, coil, read, phase), with at least "
                f"{_MIN_SLICE_COUNT} slices, got {dataset.dtype} of shape {dataset.shape}"
            )
        slice_count, coil_count, sample_count, line_count = dataset.shape
        check_size(coil_count, (sample_count, line_count, slice_count), path)
        magnitude = np.stack([_reconstruct_slice(kspace) for kspace in dataset[()]]).T
    if not (np.isfinite(magnitude).all() and magnitude[..., 1:-1].max() > magnitude.mean()):
        raise RelumenError(f"{path}: is empty, or has values that are not finite")
    spacing_mm = [_FIELD_OF_VIEW_MM / line_count, _FIELD_OF_VIEW_MM / sample_count]
    return create_volume(magnitude, np.diag([*spacing_mm, _SLICE_SPACING_MM, 1]))


def _reconstruct_slice(kspace: NDArray[np.complexfloating]) -> NDArray[np.float32]:
    coil_images = ifft_centred(torch.from_numpy(kspace.astype(np.complex64)), (-2, -1))
    return (coil_images.real.square() + coil_images.imag.square()).sum(0).sqrt().numpy()
