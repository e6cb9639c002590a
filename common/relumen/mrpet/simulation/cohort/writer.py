"""Writing of the synthetic cohort on which the shipped weights are trained and tested."""

import json
import logging
from dataclasses import replace
from pathlib import Path

from relumen.errors import RelumenError
from relumen.io.atomic import stage_files
from relumen.io.interfile import write_interfile
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.data.references import Reference
from relumen.mrpet.simulation.cohort.procedural import create_procedural_sources
from relumen.mrpet.simulation.cohort.sources import SPLITS, load_public_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.runtime.progress import track_progress

logger = logging.getLogger(__name__)

_TRACER = "15O-water"


def generate_cohort(
    output_dir: Path,
    data_dir: Path | None = None,
    train: int = 40,
    validation: int = 4,
    test: int = 200,
    voxel_mm: float = 1.0,
    raw: bool = False,
    **protocol: float,
) -> None:
    """Write a directory for each subject under train/, validation/ and test/, unless it exists.

    Args:
        output_dir: The cohort's root directory.
        data_dir: The public source data; None uses procedural sources.
        train: The number of training subjects.
        validation: The number of validation subjects.
        test: The number of test subjects.
        voxel_mm: The voxel size of the MR scan.
        raw: Whether to write simulated k-space and sinograms too.
        **protocol: Fields of the `Protocol` for the raw data.
    """
    if not 0.5 <= voxel_mm <= 4:
        raise RelumenError(f"voxel_mm must be between 0.5 and 4, got {voxel_mm}")
    for split, count in zip(SPLITS, (train, validation, test), strict=True):
        directories = {index: output_dir / split / f"{split}{index:03d}" for index in range(count)}
        missing = {
            index: directory
            for index, directory in directories.items()
            if not any(directory.glob("*.json"))
        }
        if not missing:
            continue
        sources = (
            load_public_sources(data_dir, split) if data_dir else create_procedural_sources(split)
        )
        for index, directory in track_progress(missing.items(), f"{split} subject"):
            subject = generate_subject(sources, split, index, voxel_mm)
            with stage_files(directory) as staging_directory:
                subject.write(staging_directory)
                if raw:
                    write_raw_case(subject, Protocol(**protocol), directory.name, staging_directory)
            logger.info("%d/%d %s", index + 1, count, directory)


def write_raw_case(subject: Reference, protocol: Protocol, name: str, directory: Path) -> None:
    """Write simulated k-space, sinograms and case.json to `directory`. `name` seeds the noise."""
    mr = protocol.simulate_mr(get_scan_matrix_reference(subject), name)
    pet = protocol.simulate_pet(subject, name)
    write_cfl(directory / "kspace.cfl", mr.kspace)
    write_interfile(directory / "sinogram.hs", pet.sinogram)
    for correction in ("attenuation", "normalisation", "additive"):
        values = getattr(pet, correction).reshape(-1, *pet.sinogram.scanner.shape)
        write_interfile(directory / f"{correction}.hs", replace(pet.sinogram, counts=values))
    metadata = {
        "mr_affine": mr.affine.tolist(),
        "pet_affine": pet.affine.tolist(),
        "frame_durations_s": subject.labels.frame_durations_s,
        "pet_calibration": pet.calibration,
        "tracer": _TRACER,
    }
    (directory / "case.json").write_text(json.dumps(metadata) + "\n")
