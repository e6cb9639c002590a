"""Simulate low-count PET with STIR's projector and OSEM, as test data that training never uses.

    micromamba create -p stir -c conda-forge stir
    micromamba run -p stir .venv/bin/python -m benchmarks.baselines.stir_simulation DATA OUT

`OUT/brain/` and `OUT/body/` each get `reference.nii.gz`, `mask.nii.gz`, `lesions.nii.gz`,
`osem_<iterations>.nii.gz` and the Interfile case `raw/`. Images are in Bq/ml.
"""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from nibabel import affines
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import block_reduce

from benchmarks.baselines.pet_phantoms import Grid, Phantom, generate_body, generate_brain
from benchmarks.baselines.stir_tools import project_image, reconstruct_osem
from relumen.data.sinogram import Scanner, Segment, Sinogram
from relumen.data.volume import create_volume
from relumen.io.interfile import write_interfile
from relumen.io.nifti import read_nifti, write_nifti
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.transforms.filters import FWHM_SIGMAS

TRUE_COUNTS = 0.0625 * 40e6
SCATTER_PER_TRUE = 0.45
RANDOMS_PER_TRUE = 0.25
SCATTER_SIGMA_MM = 45.0
DURATION_S = 60.0
ITERATION_COUNT = 4
VIEWS_PER_SUBSET = 8
RAY_COUNT = 5
OVERSAMPLING = 3  # odd, so that the centre of a voxel is that of one of its subvoxels
HEAD_FIRST_SUPINE = (-1, -1, -1)


@dataclass(frozen=True)
class Simulation:
    """The scanner, phantom and seed of one simulated scan."""

    scanner: Scanner
    resolution_fwhm_mm: float
    generate_phantom: Callable[[Grid, Generator], Phantom]
    seed: int


def create_scanner(
    *,
    ring_count: int,
    detector_count: int,
    radius_mm: float,
    ring_spacing_mm: float,
    bin_count: int,
) -> Scanner:
    """Describe span-7 data without arc correction, with voxels of the central bin's size."""
    plane_count = 2 * ring_count - 1
    segments = (
        Segment(plane_count - 8, -10, -4),
        Segment(plane_count, -3, 3),
        Segment(plane_count - 8, 4, 10),
    )
    voxel_mm = round(radius_mm * math.pi / detector_count, 2)
    view_count = detector_count // 2
    return Scanner(
        ring_count,
        detector_count,
        radius_mm,
        ring_spacing_mm,
        voxel_mm,
        None,
        bin_count,
        view_count,
        segments,
    )


def list_simulations(data_directory: Path, is_validation: bool) -> dict[str, Simulation]:
    """Return the test pair, or the pair for choosing settings, which has different phantoms."""
    head_scanner = create_scanner(
        ring_count=35, detector_count=336, radius_mm=240.0, ring_spacing_mm=4.8, bin_count=111
    )
    body_scanner = create_scanner(
        ring_count=31, detector_count=384, radius_mm=355.0, ring_spacing_mm=5.6, bin_count=121
    )
    subject = "sub1" if is_validation else "sub2"
    t1 = read_nifti(data_directory / f"brain/uih_t1/{subject}_T1w_brain.nii.gz")
    if is_validation:
        body = partial(generate_body, width_mm=270, height_mm=200, contrast=6, cold_sphere_count=1)
    else:
        body = partial(generate_body, width_mm=300, height_mm=220, contrast=4, cold_sphere_count=0)
    seed = 100 * is_validation
    return {
        "brain": Simulation(head_scanner, 4.3, partial(generate_brain, t1), seed + 1),
        "body": Simulation(body_scanner, 4.9, body, seed + 2),
    }


def write_simulation(simulation: Simulation, output_directory: Path) -> None:
    """Simulate the scan, and write its references, raw data and OSEM images."""
    scanner = simulation.scanner
    rng = np.random.default_rng(simulation.seed)
    empty = Sinogram(np.zeros((0, *scanner.shape), np.float32), scanner, HEAD_FIRST_SUPINE)
    affine = PetAcquisition(empty).affine
    to_voxel = affines.from_matvec(np.eye(3), np.full(3, -(OVERSAMPLING // 2)))
    to_voxel[:3] /= OVERSAMPLING
    grid = Grid(tuple(OVERSAMPLING * size for size in scanner.image_shape), affine @ to_voxel)
    phantom = simulation.generate_phantom(grid, rng)
    sigmas = simulation.resolution_fwhm_mm / FWHM_SIGMAS / affines.voxel_sizes(grid.affine)
    reference = _downsample(ndimage.gaussian_filter(phantom.activity_bq_ml, sigmas))

    raw_directory = output_directory / "raw"
    attenuation_per_mm = _downsample(phantom.attenuation_per_mm)
    bq_ml_per_count = _write_raw_case(reference, attenuation_per_mm, scanner, rng, raw_directory)
    subset_count = scanner.view_count // VIEWS_PER_SUBSET
    images = reconstruct_osem(raw_directory, subset_count, ITERATION_COUNT, RAY_COUNT)
    centres = (slice(OVERSAMPLING // 2, None, OVERSAMPLING),) * 3
    volumes = {
        "reference": reference,
        "mask": phantom.mask[centres],
        "lesions": phantom.lesion_labels[centres],
        **{f"osem_{n}": bq_ml_per_count * image for n, image in enumerate(images, start=1)},
    }
    for name, voxels in volumes.items():
        volume = create_volume(voxels.astype(np.float32), affine)
        write_nifti(output_directory / f"{name}.nii.gz", volume)


def _write_raw_case(
    activity_bq_ml: NDArray[np.float32],
    attenuation_per_mm: NDArray[np.float32],
    scanner: Scanner,
    rng: Generator,
    directory: Path,
) -> float:
    """Write the prompts, corrections and `case.json`, and return the Bq/ml of one image count."""
    attenuation = np.exp(scanner.voxel_mm * project_image(attenuation_per_mm, scanner, RAY_COUNT))
    trues = project_image(activity_bq_ml, scanner, RAY_COUNT) / attenuation
    bq_ml_per_count = float(trues.sum(dtype=np.float64)) / TRUE_COUNTS
    trues /= bq_ml_per_count
    segments = [trues[planes] for planes in scanner.segment_slices.values()]
    sigmas = SCATTER_SIGMA_MM / np.array(scanner.image_spacing_mm)[[2, 0]]
    scatter = np.concatenate([ndimage.gaussian_filter(s, sigmas, axes=(0, 2)) for s in segments])
    background = SCATTER_PER_TRUE * scatter + RANDOMS_PER_TRUE * trues.mean()
    sinograms = {
        "sinogram": rng.poisson(trues + background),
        "attenuation": attenuation,
        "additive": background * attenuation,
    }
    for name, values in sinograms.items():
        sinogram = Sinogram(values[None].astype(np.float32), scanner, HEAD_FIRST_SUPINE)
        write_interfile(directory / f"{name}.hs", sinogram)
    metadata = {
        "frame_durations_s": [DURATION_S],
        "pet_calibration": bq_ml_per_count * DURATION_S,
        "tracer": "18F-FDG",
    }
    (directory / "case.json").write_text(json.dumps(metadata) + "\n")
    return bq_ml_per_count


def _downsample(volume: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(block_reduce(volume, OVERSAMPLING, np.mean))


def main() -> None:
    """Write the brain and body cases."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "data_directory", type=Path, help="the public data of docs/reference/public-data.md"
    )
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "--validation",
        action="store_true",
        help="write the pair for choosing settings: a training subject, another body, other seeds",
    )
    arguments = parser.parse_args()
    simulations = list_simulations(arguments.data_directory, arguments.validation)
    for name, simulation in simulations.items():
        write_simulation(simulation, arguments.output_directory / name)
        print(arguments.output_directory / name, flush=True)


if __name__ == "__main__":
    main()
