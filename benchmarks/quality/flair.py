"""Measure hdngan_flair against BM4D, and print the tables of the docs.

    scripts/setup benchmark
    .venv/bin/python scripts/benchmark_flair.py DATA_DIRECTORY --vgg-weights vgg16.safetensors

BM4D takes minutes per case, so its results are cached in `--work`.
"""

import argparse
import dataclasses
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

import relumen
from benchmarks.quality.real_noise import WhiteMatterNoise
from relumen.data.volume import reorient_to_ras
from relumen.flair.data.discovery import ScanFiles
from relumen.flair.data.scans import Scan, load_scan
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.evaluation.metrics import FlairScorer, compute_pooled_contrast
from relumen.flair.inference.predictor import FlairPredictor
from relumen.flair.simulation.lesions import insert_lesions
from relumen.io.nifti import read_nifti
from relumen.io.table_writer import Row, print_table, write_csv
from relumen.metrics.similarity import mse
from relumen.networks.vgg import load_vgg16
from relumen.physics.noise import KSpaceWindow, add_rician_noise
from relumen.studies.flair_baselines import run_ants, run_bm4d
from relumen.transforms.brain_mask import compute_filled_support

SUBJECTS = {
    "p26": ("ljubljana_3d_flair/p26_FLAIR", "ljubljana_3d_flair/p26_lesion"),
    "P18": ("mslesseg/P18_T1_FLAIR", "mslesseg/P18_T1_MASK"),
    "sub2": ("uih_t1/sub2_T1w_brain", None),
}
NOISE_LEVELS = (0.07, 0.15)
CORRELATED_NOISE_LEVEL = 0.1
WINDOW = KSpaceWindow(cutoff=(0.7, 0.7, 1.0), blur_voxels=(0.3, 0.3, 0.0))
G_FACTOR_SIGMA_MM = 40.0
WEIGHTS = ("smooth", "default")


def load_subject(brain_directory: Path, name: str) -> Scan:
    """Load a test scan. It is skull-stripped, so its brain mask is its filled non-zero support."""
    image_stem, lesion_stem = SUBJECTS[name]
    image_path = brain_directory / f"{image_stem}.nii.gz"
    lesion_path = brain_directory / f"{lesion_stem}.nii.gz" if lesion_stem else None
    scan = load_scan(ScanFiles(name, name, image_path, lesions=lesion_path))
    brain = torch.from_numpy(compute_filled_support(scan.reference.numpy()))
    return dataclasses.replace(
        scan, brain=brain, reference=scan.reference / scan.reference[brain].mean()
    )


def crop_slab(scan: Scan, plane_count: int) -> Scan:
    """Crop to the axial planes around the one with the most brain."""
    start = max(0, int(scan.brain.sum((0, 1)).argmax()) - plane_count // 2)
    volumes = {
        name: getattr(scan, name)[..., start : start + plane_count].contiguous()
        for name in ("reference", "brain", "lesions")
    }
    return dataclasses.replace(scan, **volumes)


def insert_small_lesions(scan: Scan) -> Scan:
    """Insert 60 lesions of 5 to 30 mm³ in lesion-free tissue, with contrasts of 25% to 60%."""
    tissue_mask = ndimage.minimum_filter(scan.reference.numpy(), 7) > 0.6
    allowed_mask = torch.from_numpy(tissue_mask & ~ndimage.maximum_filter(scan.lesions.numpy(), 13))
    rng = np.random.default_rng(0)
    image, inserted = insert_lesions(scan.reference, allowed_mask, 60, rng, (5, 30), (0.25, 0.6))
    return dataclasses.replace(scan, reference=image, lesions=scan.lesions | inserted)


def denoise_scan(predictor: FlairPredictor, scan: Scan, noisy: Tensor) -> Tensor:
    """Denoise `noisy` on the grid of `scan`."""
    return predictor(scan.to_meta_tensor(noisy)).as_tensor()


class NoisyScan(NamedTuple):
    """A simulated noisy image, with the true noise model that BM4D is given."""

    name: str
    image: Tensor
    noise_level: float
    g_factor: Tensor | None = None
    window: KSpaceWindow | None = None


def simulate_white_noise(scan: Scan) -> list[NoisyScan]:
    """Simulate white Rician noise at each of `NOISE_LEVELS`."""
    return [
        NoisyScan(
            f"{noise_level:.0%}", add_seeded_noise(scan, scan.subject, noise_level), noise_level
        )
        for noise_level in NOISE_LEVELS
    ]


def simulate_correlated_noise(scan: Scan) -> list[NoisyScan]:
    """Simulate in-plane zero filling, and noise that doubles from the periphery to the centre."""
    indices = torch.from_numpy(np.indices(scan.brain.shape)).movedim(0, -1).float()
    offsets_mm = (indices - indices[scan.brain].mean(0)) * torch.tensor(scan.spacing_mm)
    distances_mm = offsets_mm.norm(dim=-1)
    g_factor = 1 + torch.exp(-0.5 * (distances_mm / G_FACTOR_SIGMA_MM) ** 2)
    g_factor /= g_factor[scan.brain].square().mean().sqrt()
    rng = np.random.default_rng(zlib.crc32(scan.subject.encode()))
    image = add_rician_noise(scan.reference, CORRELATED_NOISE_LEVEL * g_factor, rng, WINDOW)
    return [
        NoisyScan(f"{CORRELATED_NOISE_LEVEL:.0%}", image, CORRELATED_NOISE_LEVEL, g_factor, WINDOW)
    ]


def measure_quality(
    scans: Sequence[Scan],
    simulate: Callable[[Scan], list[NoisyScan]],
    csv_name: str,
    vgg: nn.Module | None,
    options: argparse.Namespace,
) -> None:
    """Print each method's MSE and VGG distance relative to BM4D's, and its lesion contrast."""
    predictors = {name: load_predictor(name) for name in WEIGHTS}
    rows: list[Row] = []
    table = []
    for scan in scans:
        scorer = FlairScorer(scan, vgg, options.vgg_slice_step)
        for noisy in simulate(scan):
            bm4d_image, _ = run_bm4d(
                scan, noisy.image, noisy.noise_level, options.work, noisy.g_factor, noisy.window
            )
            images = {"BM4D": bm4d_image}
            images |= {
                name: denoise_scan(predictor, scan, noisy.image)
                for name, predictor in predictors.items()
            }
            metrics = {name: scorer(image) for name, image in images.items()}
            if options.ants_python:
                ants = run_ants(scan, noisy.image, noisy.name, options.work, options.ants_python)
                metrics["ANTs"] = FlairScorer(scan)(ants)
            case: Row = {"case": scan.subject, "noise": noisy.noise_level}
            rows += [{**case, "method": name, **values} for name, values in metrics.items()]
            cells = {
                f"{label} / BM4D's, {name}": values[key] / metrics["BM4D"][key]
                for key, label in (("mse", "MSE"), ("vgg_distance", "VGG"))
                for name, values in metrics.items()
                if name != "BM4D" and key in values
            }
            for name in images:
                cells[f"Lesion contrast, {name}"] = metrics[name].get("lesion_contrast", np.nan)
            table.append((f"{scan.subject}, {noisy.name}", list(cells.values())))
    write_csv(options.work / csv_name, rows)
    table.append(("Mean", np.nanmean([values for _, values in table], axis=0).tolist()))
    print_table(list(cells), table)


def collect_lesion_contrasts(
    predictor: FlairPredictor, scans: Sequence[tuple[Scan, Scan]], noise_level: float
) -> dict[str, list[tuple[float, float]]]:
    """Collect each small lesion's denoised and reference contrast.

    Args:
        predictor: The denoiser.
        scans: Each scan before and after `insert_small_lesions`.
        noise_level: The standard deviation of the added noise, relative to the brain's mean.

    Returns:
        The pairs of contrasts of "all", "real" and "inserted" lesions.
    """
    contrasts: dict[str, list[tuple[float, float]]] = {}
    for original, scan in scans:
        scorer = FlairScorer(scan)
        noisy = add_seeded_noise(scan, scan.subject, noise_level)
        denoised = denoise_scan(predictor, scan, noisy)[scorer.roi]
        for lesion in scorer.small_lesions:
            is_real = original.lesions[scorer.roi][lesion.box].numpy()[lesion.mask].any()
            pair = (
                compute_pooled_contrast(denoised, [lesion]),
                compute_pooled_contrast(scorer.reference, [lesion]),
            )
            for kind in ("all", "real" if is_real else "inserted"):
                contrasts.setdefault(kind, []).append(pair)
    return contrasts


def measure_small_lesions(scans: Sequence[Scan]) -> None:
    """Print the fraction of small lesions' contrast that denoising retains."""
    scan_pairs = [(scan, insert_small_lesions(scan)) for scan in scans]
    table = []
    for noise_level in NOISE_LEVELS:
        contrasts = [
            collect_lesion_contrasts(load_predictor(name), scan_pairs, noise_level)
            for name in WEIGHTS
        ]
        for kind in ("all", "real", "inserted"):
            totals = [np.sum(by_kind[kind], axis=0) for by_kind in contrasts]
            label = f"{noise_level:.0%}, {kind} ({len(contrasts[0][kind])})"
            table.append((label, [denoised / reference for denoised, reference in totals]))
    print_table([f"Contrast of 5 to 30 mm³ lesions, {name}" for name in WEIGHTS], table)


def measure_clean_scan(brain_directory: Path) -> None:
    """Print the RMS residual on Colin27, which is almost free of noise."""
    table = []
    brain = read_nifti(brain_directory / "templates/colin27_brain.nii.gz").as_tensor() > 0
    for name in ("colin27", "colin27_brain"):
        scan = read_nifti(brain_directory / f"templates/{name}.nii.gz")
        mean = scan.as_tensor()[brain].mean().item()
        relative_errors = [
            mse(load_predictor(weights)(scan), scan, brain) ** 0.5 / mean for weights in WEIGHTS
        ]
        table.append((name, [100 * error for error in relative_errors]))
    print_table([f"RMS change, % of the brain's mean, {name}" for name in WEIGHTS], table)


def measure_real_noise(brain_directory: Path) -> None:
    """Print the fraction of a real 2D scan's noise that denoising removes."""
    scan = read_nifti(brain_directory / "ljubljana_2d_flair/p12_study1_FLAIR.nii.gz")
    white_matter = WhiteMatterNoise(reorient_to_ras(scan))
    table = []
    for weights in WEIGHTS:
        metrics = white_matter.measure(reorient_to_ras(load_predictor(weights)(scan)))
        table.append((weights, list(metrics.values())))
    print_table(list(metrics), table)


def load_predictor(weights: str) -> FlairPredictor:
    """Load the bundle with `weights`."""
    predictor = relumen.load("hdngan_flair", weights=weights)
    assert isinstance(predictor, FlairPredictor)
    return predictor


def main() -> None:
    """Run the benchmarks that the command line selects."""
    benchmark_names = ["quality", "correlated", "real", "lesions", "clean"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "data",
        type=Path,
        help="the directory that contains brain/; see docs/reference/public-data.md",
    )
    parser.add_argument("--vgg-weights", type=Path, help="from `relumen fetch-vgg`")
    parser.add_argument("--vgg-slice-step", type=int, default=1)
    parser.add_argument(
        "--ants-python", type=Path, help="the Python of an environment with antspyx"
    )
    parser.add_argument("--planes", type=int, help="compare on an axial slab; by default, on all")
    parser.add_argument("--work", type=Path, default=Path("out/benchmark_flair"))
    parser.add_argument("--only", nargs="+", choices=benchmark_names, default=benchmark_names)
    options = parser.parse_args()

    scans = [load_subject(options.data / "brain", name) for name in SUBJECTS]
    if options.planes:
        scans = [crop_slab(scan, options.planes) for scan in scans]
        options.work /= f"{options.planes}_planes"
    options.work.mkdir(parents=True, exist_ok=True)
    if "quality" in options.only:
        if options.vgg_weights is None:
            print("The VGG distance is skipped: --vgg-weights is not set.")
        vgg = options.vgg_weights and load_vgg16(options.vgg_weights)
        measure_quality(scans, simulate_white_noise, "white_noise.csv", vgg, options)
    if "correlated" in options.only:
        measure_quality(scans, simulate_correlated_noise, "correlated_noise.csv", None, options)
    if "real" in options.only:
        measure_real_noise(options.data / "brain")
    if "lesions" in options.only:
        measure_small_lesions(scans)
    if "clean" in options.only:
        measure_clean_scan(options.data / "brain")


if __name__ == "__main__":
    main()
