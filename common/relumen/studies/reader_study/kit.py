"""A reader study's kit: blinded images and a score sheet, and the key that unblinds them."""

import json
import logging
import random
from collections.abc import Sequence
from pathlib import Path

from relumen.data.volume import create_volume, is_same_grid, reorient_to_ras
from relumen.errors import RelumenError
from relumen.io.atomic import stage_files
from relumen.io.discovery import list_niftis
from relumen.io.nifti import get_nifti_stem, read_nifti, write_nifti
from relumen.io.table_writer import write_csv

FORMAT_VERSION = 1
KEY_FILENAME = "key.json"
CRITERIA = "sharpness", "snr", "lesion_conspicuity", "overall"
logger = logging.getLogger(__name__)
_INSTRUCTIONS = """Each directory is one case. Its images are by different methods, shuffled.
An image named reference, if there is one, is the standard to compare them with.

Score each image in scores.csv, and save that under your own name:
1 nondiagnostic, 2 limited, 3 diagnostic, 4 good, 5 excellent.
Leave lesion_conspicuity empty where a case shows no lesion.
"""


def create_reader_kit(
    methods: Sequence[Path], output_dir: Path, reference: Path | None = None
) -> None:
    """Write the shuffled, blinded images and a score sheet to `for_readers/`, and the key.

    Args:
        methods: One directory per method, named after it, with an image of every case.
        output_dir: The kit's directory, which must not contain a kit already.
        reference: A directory of reference images, which are not blinded.
    """
    if (output_dir / KEY_FILENAME).exists():
        raise RelumenError(
            f"{output_dir}: already contains {KEY_FILENAME}; choose another output directory"
        )
    images = {directory.resolve().name: _find_case_images(directory) for directory in methods}
    if len(images) < max(2, len(methods)):
        raise RelumenError("METHOD: expected at least two directories, all with distinct names")
    references = _find_case_images(reference) if reference else {}
    cases = sorted({case for case_images in images.values() for case in case_images})
    for directory, case_images in zip(methods, images.values(), strict=True):
        _require_cases(directory, case_images, cases)
    if reference:
        _require_cases(reference, references, cases)

    rng = random.SystemRandom()  # a seed would let readers reproduce the order
    key = {}
    with stage_files(output_dir, commit_marker=KEY_FILENAME) as staging_directory:
        reader_directory = staging_directory / "for_readers"
        for case_number, case in enumerate(rng.sample(cases, len(cases)), start=1):
            source_paths = {"reference": references[case]} if reference else {}
            for image_number, method in enumerate(rng.sample(list(images), len(images)), start=1):
                name = f"case{case_number}_image{image_number}"
                source_paths[name] = images[method][case]
                key[name] = {"case": case, "method": method}
            _write_blinded_images(source_paths, reader_directory / f"case{case_number}")
        score_sheet = [{"image": name, **dict.fromkeys(CRITERIA, "")} for name in key]
        write_csv(reader_directory / "scores.csv", score_sheet)
        (reader_directory / "README.txt").write_text(_INSTRUCTIONS)
        key_json = json.dumps({"format_version": FORMAT_VERSION, "images": key})
        (staging_directory / KEY_FILENAME).write_text(key_json)
    logger.info("Give the readers %s, but not %s.", output_dir / "for_readers", KEY_FILENAME)


def _find_case_images(directory: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in list_niftis(directory, recursive=True):
        case = (get_nifti_stem(path) or "").removesuffix("_denoised")
        existing_path = paths.setdefault(case, path)
        if existing_path != path:
            raise RelumenError(f"{path}: has the same case name as {existing_path}; rename one")
    return paths


def _require_cases(directory: Path, case_images: dict[str, Path], cases: list[str]) -> None:
    if missing := set(cases) - set(case_images):
        raise RelumenError(f"{directory}: has no image of the case {min(missing)}")


def _write_blinded_images(source_paths: dict[str, Path], directory: Path) -> None:
    """Write the images with one header, dtype and orientation, which could identify a method."""
    directory.mkdir(parents=True)
    first_path = next(iter(source_paths.values()))
    grid = reorient_to_ras(read_nifti(first_path))
    for name, path in source_paths.items():
        volume = reorient_to_ras(read_nifti(path))
        if not is_same_grid(volume, grid):
            raise RelumenError(f"{path}: is not on the grid of {first_path}")
        blinded = create_volume(volume.numpy(), grid.affine.numpy())
        write_nifti(directory / f"{name}.nii.gz", blinded)
