"""Measure hdngan_flair against BM4D, and print the tables of the docs.

    scripts/setup benchmark
    .venv/bin/python scripts/benchmark_flair.py DATA_FOLDER --vgg-weights vgg16.safetensors

BM4D takes minutes a case, so its results are kept in `--work`.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from flair_peers import run_bm4d
from scipy import ndimage
from torch import Tensor, nn

import relumen
from relumen.flair.evaluation import with_seeded_noise
from relumen.flair.layout import ScanFiles
from relumen.flair.lesions import insert_lesions
from relumen.flair.predictor import FlairPredictor
from relumen.flair.scans import Scan, load_scan
from relumen.flair.scoring import Scorer, pooled_contrast
from relumen.io.nifti import read_nifti
from relumen.io.tables import Row, print_table, write_csv
from relumen.metrics.similarity import mse
from relumen.networks.vgg import load_vgg16
from relumen.transforms.brain_mask import filled_support

SUBJECTS = {
    "p26": ("ljubljana_3d_flair/p26_FLAIR", "ljubljana_3d_flair/p26_lesion"),
    "P18": ("mslesseg/P18_T1_FLAIR", "mslesseg/P18_T1_MASK"),
    "sub2": ("uih_t1/sub2_T1w_brain", None),
}
LEVELS = (0.07, 0.15)
WEIGHTS = ("smooth", "default")


def load_subject(brain_dir: Path, name: str) -> Scan:
    """The test scans are stripped, so the brain is all that is not zero."""
    image, lesions = (part and brain_dir / f"{part}.nii.gz" for part in SUBJECTS[name])
    scan = load_scan(ScanFiles(name, name, Path(image or ""), lesions=lesions or None))
    brain = torch.from_numpy(filled_support(scan.reference.numpy()))
    return dataclasses.replace(
        scan, brain=brain, reference=scan.reference / scan.reference[brain].mean()
    )


def with_small_lesions(scan: Scan) -> Scan:
    """Sixty more lesions of 5 to 30 mm³ in plain tissue, brighter by 25% to 60% of the mean."""
    plain = ndimage.minimum_filter(scan.reference.numpy(), 7) > 0.6
    allowed = torch.from_numpy(plain & ~ndimage.maximum_filter(scan.lesions.numpy(), 13))
    rng = np.random.default_rng(0)
    image, inserted = insert_lesions(scan.reference, allowed, 60, rng, (5, 30), (0.25, 0.6))
    return dataclasses.replace(scan, reference=image, lesions=scan.lesions | inserted)


def denoise(predictor: FlairPredictor, scan: Scan, noisy: Tensor) -> Tensor:
    return predictor(scan.volume(noisy)).as_tensor()


def measure_quality(
    scans: Sequence[Scan], vgg: nn.Module | None, slice_step: int, work: Path
) -> None:
    predictors = {name: load_predictor(name) for name in WEIGHTS}
    rows: list[Row] = []
    table = []
    for scan in scans:
        score = Scorer(scan, vgg, slice_step)
        for level in LEVELS:
            noisy = with_seeded_noise(scan, scan.subject, level)
            results = {"BM4D": run_bm4d(scan, noisy, level, work)[0]}
            results |= {name: denoise(p, scan, noisy) for name, p in predictors.items()}
            figures = {name: score(result) for name, result in results.items()}
            rows += [
                {"case": scan.subject, "noise": level, "method": m, **f} for m, f in figures.items()
            ]
            over_bm4d = [
                figures[name].get(key, np.nan) / figures["BM4D"].get(key, np.nan)
                for key in ("mse", "vgg_distance")
                for name in WEIGHTS
            ]
            contrasts = [figures[name].get("lesion_contrast", np.nan) for name in results]
            table.append((f"{scan.subject}, {level:.0%}", over_bm4d + contrasts))
    write_csv(work / "figures.csv", rows)
    table.append(("Mean", np.nanmean([values for _, values in table], axis=0).tolist()))
    columns = [f"{figure} / BM4D's, {name}" for figure in ("MSE", "VGG") for name in WEIGHTS]
    print_table([*columns, *(f"Lesion contrast, {name}" for name in results)], table)


def measure_small_lesions(scans: Sequence[Scan]) -> None:
    lesioned = [with_small_lesions(scan) for scan in scans]
    table = []
    for level in LEVELS:
        sums: dict[tuple[str, str], list[tuple[int, float, float]]] = {}
        for name in WEIGHTS:
            predictor = load_predictor(name)
            for original, scan in zip(scans, lesioned, strict=True):
                score = Scorer(scan)
                result = denoise(predictor, scan, with_seeded_noise(scan, scan.subject, level))[
                    score.box
                ]
                for lesion in score.small_lesions:
                    real = bool(original.lesions[score.box][lesion.box].numpy()[lesion.core].any())
                    pair = (
                        pooled_contrast(result, [lesion]),
                        pooled_contrast(score.reference, [lesion]),
                    )
                    for kind in ("all", "real" if real else "inserted"):
                        sums.setdefault((kind, name), []).append((1, *pair))
        for kind in ("all", "real", "inserted"):
            totals = [np.sum(sums[kind, name], axis=0) for name in WEIGHTS]
            label = f"{level:.0%}, {kind} ({totals[0][0]:.0f})"
            table.append((label, [kept / expected for _, kept, expected in totals]))
    print_table([f"Contrast of 5 to 30 mm³ lesions, {name}" for name in WEIGHTS], table)


def measure_clean_scan(brain_dir: Path) -> None:
    table = []
    brain = read_nifti(brain_dir / "templates/colin27_brain.nii.gz").as_tensor() > 0
    for name in ("colin27", "colin27_brain"):
        scan = read_nifti(brain_dir / f"templates/{name}.nii.gz")
        mean = scan.as_tensor()[brain].mean().item()
        changes = [mse(load_predictor(w)(scan), scan, brain) ** 0.5 / mean for w in WEIGHTS]
        table.append((name, [100 * change for change in changes]))
    print_table([f"RMS change, % of the brain's mean, {name}" for name in WEIGHTS], table)


def load_predictor(weights: str) -> FlairPredictor:
    predictor = relumen.load("hdngan_flair", weights=weights)
    assert isinstance(predictor, FlairPredictor)
    return predictor


def main() -> None:
    parts = ["quality", "lesions", "clean"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds brain/; see docs/data.md")
    parser.add_argument("--vgg-weights", type=Path, help="from `relumen fetch-vgg`")
    parser.add_argument("--vgg-slice-step", type=int, default=1)
    parser.add_argument("--work", type=Path, default=Path("out/benchmark_flair"))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    scans = [load_subject(options.data / "brain", name) for name in SUBJECTS]
    if "quality" in options.only:
        if options.vgg_weights is None:
            print("The VGG distance is left out: no --vgg-weights.")
        vgg = options.vgg_weights and load_vgg16(options.vgg_weights)
        measure_quality(scans, vgg, options.vgg_slice_step, options.work)
    if "lesions" in options.only:
        measure_small_lesions(scans)
    if "clean" in options.only:
        measure_clean_scan(options.data / "brain")


if __name__ == "__main__":
    main()
