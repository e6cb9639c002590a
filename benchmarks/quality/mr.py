"""Print the MR tables of docs/benchmarks/mr.md, which need BART. See also findings.py."""

import argparse
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor

import relumen
from benchmarks.baselines.bart import PRIORS, Bart, find_best_weight
from relumen.data.kspace import RawMr
from relumen.data.volume import compute_bounding_box, create_volume
from relumen.inference.predictor import Predictor
from relumen.io.nifti import read_nifti
from relumen.io.table_writer import print_table
from relumen.mrpet.data.references import ReferenceFiles, find_references
from relumen.mrpet.evaluation.metrics import MraScorer
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.physics.fourier import double_by_padding
from relumen.studies.mrpet_baselines import crop_central_slab

TEST_BRAINS = {
    "p26": "ljubljana_3d_flair/p26_FLAIR",
    "P18": "mslesseg/P18_T1_FLAIR",
    "sub2": "uih_t1/sub2_T1w_brain",
}
PSNR_COLUMNS = [
    "Zero-filling",
    "Relumen SENSE",
    "BART SENSE",
    "Relumen wavelet CS",
    "Best BART",
    "Network",
    "Gain",
]
VESSEL_METRICS = ["branch_recall", "branch_precision", "breaks", "cldice"]
Cases = Sequence[ReferenceFiles]


@cache
def load_predictor(**settings: Any) -> Predictor:
    """Load the bundle's predictor, once for each combination of `settings`."""
    return relumen.load("mrpet_vascular", **settings)


def reconstruct_angiogram(scan: RawMr, **settings: Any) -> Tensor:
    """Reconstruct `scan` with the bundle's predictor."""
    image: Tensor = load_predictor(**settings).predict({"mr": scan}).volumes["mra"].as_tensor()
    return image


def reconstruct_with_tuned_bart(bart: Bart, scorer: MraScorer, prior: str) -> Tensor:
    """Return BART's image at the regularisation weight that maximises this scan's PSNR."""
    best_weight = find_best_weight(
        lambda weight: scorer.compute_psnr(bart.run_pics(prior, weight)[0]), PRIORS[prior][1]
    )
    return bart.run_pics(prior, best_weight)[0]


def simulate_slab(
    volume: MetaTensor, name: str, acceleration: float, options: argparse.Namespace
) -> tuple[RawMr, MraScorer, Bart]:
    """Simulate a scan of the central slab of `volume`, and create its scorer and BART adapter."""
    reference = crop_central_slab(volume, options.planes)
    scan = Protocol(acceleration).simulate_mr(reference, name)
    directory = options.cache_directory / f"{name}_{options.planes}"
    return scan, MraScorer(reference), Bart(scan, directory / f"R{acceleration}", directory)


def compute_psnr_row(
    volume: MetaTensor, name: str, acceleration: float, options: argparse.Namespace
) -> list[float]:
    """Compute the values of `PSNR_COLUMNS` for the central slab of `volume`."""
    scan, scorer, bart = simulate_slab(volume, name, acceleration, options)
    bart_sense, *prior_psnrs = (
        scorer.compute_psnr(reconstruct_with_tuned_bart(bart, scorer, prior))
        for prior in ["sense", *options.priors]
    )
    zero_filling, sense, wavelet_cs, network = (
        scorer.compute_psnr(reconstruct_angiogram(scan, method=method))
        for method in ("zero_filling", "sense", "wavelet_cs", "network")
    )
    best_bart = max(prior_psnrs)
    return [zero_filling, sense, bart_sense, wavelet_cs, best_bart, network, network - best_bart]


def measure_angiograms(cases: Cases, options: argparse.Namespace) -> None:
    """Print the mean PSNRs of the generated angiograms, and the range of the network's gain."""
    references = {case.name: get_scan_matrix_reference(case.read(pet=False)) for case in cases}
    rows = []
    for acceleration in (4, 6, 8, 10):
        psnrs = np.array(
            [
                compute_psnr_row(reference, name, acceleration, options)
                for name, reference in references.items()
            ]
        )
        gains = psnrs[:, -1]
        rows.append((f"R = {acceleration}", [*psnrs.mean(0), gains.min(), gains.max()]))
    print_table([*PSNR_COLUMNS, "Minimum gain", "Maximum gain"], rows, decimals=2)


def measure_brains(_: Cases, options: argparse.Namespace) -> None:
    """Print the PSNRs of `TEST_BRAINS` as simulated k-space at R = 6."""
    rows = []
    for name, stem in TEST_BRAINS.items():
        voxels = read_nifti(options.data_directory / "brain" / f"{stem}.nii.gz").numpy().clip(0)
        voxels = voxels[compute_bounding_box(voxels > 0.05 * voxels.max(), 8)]
        voxels = _crop_to_even_shape(voxels).swapaxes(0, 1)  # a posterior-anterior readout
        rows.append((name, compute_psnr_row(create_volume(voxels, np.eye(4)), name, 6, options)))
    _print_psnr_table(rows)


def measure_real_angiograms(_: Cases, options: argparse.Namespace) -> None:
    """Score the real crops as simulated k-space, with the shortest axis as the readout."""
    rows = []
    for path in sorted((options.data_directory / "vascular/tof_crops").glob("*.nii.gz")):
        voxels = _crop_to_even_shape(read_nifti(path).numpy().clip(0))
        voxels = voxels.transpose(np.argsort(voxels.shape).tolist())
        # In a real scan, tissue at the edge of the field of view would continue and wrap around.
        reference = create_volume(np.pad(voxels, [(0, 0), (8, 8), (8, 8)]), np.eye(4))
        name = path.name.split(".")[0]
        for acceleration in (4, 10):
            psnrs = compute_psnr_row(reference, name, acceleration, options)
            rows.append((f"{name}, R = {acceleration}", psnrs))
    _print_psnr_table(rows)


def measure_vessels(cases: Cases, options: argparse.Namespace) -> None:
    """Print the mean vessel metrics at R = 10, on the slabs on which BART is tuned."""
    metrics_by_method: dict[str, list[dict[str, float]]] = {"Best BART": [], "Network": []}
    for case in cases:
        volume = get_scan_matrix_reference(case.read(pet=False))
        scan, scorer, bart = simulate_slab(volume, case.name, 10, options)
        images = reconstruct_with_tuned_bart(bart, scorer, "wavelet"), reconstruct_angiogram(scan)
        for case_metrics, image in zip(metrics_by_method.values(), images, strict=True):
            case_metrics.append(scorer.compute_vessel_metrics(image))
    rows = [
        (method, [fmean(metrics[name] for metrics in case_metrics) for name in VESSEL_METRICS])
        for method, case_metrics in metrics_by_method.items()
    ]
    print_table(VESSEL_METRICS, rows, decimals=2)


def measure_upscaling_and_blur(cases: Cases, options: argparse.Namespace) -> None:
    """Print the mean PSNRs of upscaling and of motion correction at R = 4."""
    plane_count = 2 * options.planes
    rows = []
    for case in cases:
        subject = case.read(pet=False)
        assert subject.mra is not None
        reference = crop_central_slab(get_scan_matrix_reference(subject), plane_count)
        scorer = MraScorer(reference)
        upscaled_scorer = MraScorer(crop_central_slab(subject.mra, 2 * plane_count))
        # Exclude the outer planes, because a slab wraps around at its faces.
        for head_mask, margin in ((scorer.head_mask, 4), (upscaled_scorer.head_mask, 8)):
            head_mask[:margin] = False
            head_mask[-margin:] = False
        scan = Protocol(4).simulate_mr(reference, case.name)
        sharp = reconstruct_angiogram(scan)
        upscaled = double_by_padding(sharp + 0j).abs(), reconstruct_angiogram(scan, mra_upscale=2)
        blurred_scan = Protocol(4, blur_voxels=2.5).simulate_mr(reference, case.name)
        images = (
            sharp,
            reconstruct_angiogram(scan, motion_correction=True),
            reconstruct_angiogram(blurred_scan),
            reconstruct_angiogram(blurred_scan, motion_correction=True),
        )
        rows.append(
            [*map(upscaled_scorer.compute_psnr, upscaled), *map(scorer.compute_psnr, images)]
        )
    columns = ["Zero-padded", "Upscaled", "Still", "Still, corrected", "Blurred", "Corrected"]
    print_table(columns, [("R = 4", np.mean(rows, 0).tolist())], decimals=2)


def measure_full_volume(cases: Cases, _: argparse.Namespace) -> None:
    """Print the vessel metrics of the first case's full volume at R = 10."""
    reference = get_scan_matrix_reference(cases[0].read(pet=False))
    scan = Protocol(10).simulate_mr(reference, cases[0].name)
    scorer = MraScorer(reference)
    rows = []
    for method in ("wavelet_cs", "network"):
        metrics = scorer.compute_vessel_metrics(reconstruct_angiogram(scan, method=method))
        rows.append((method, [metrics[name] for name in VESSEL_METRICS]))
    print_table(VESSEL_METRICS, rows, decimals=2)


def _crop_to_even_shape(voxels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Crop odd axes, along which BART's image is shifted by one voxel and would lose PSNR."""
    return voxels[tuple(slice(size // 2 * 2) for size in voxels.shape)]


def _print_psnr_table(rows: list[tuple[str, list[float]]]) -> None:
    mean = np.mean([psnrs for _, psnrs in rows], 0).tolist()
    print_table(PSNR_COLUMNS, [*rows, ("Mean", mean)], decimals=2)


def main() -> None:
    """Print the tables that `--parts` selects."""
    measurements: dict[str, Callable[[Cases, argparse.Namespace], None]] = {
        "angiograms": measure_angiograms,
        "brains": measure_brains,
        "real_angiograms": measure_real_angiograms,
        "vessels": measure_vessels,
        "upscale_and_blur": measure_upscaling_and_blur,
        "whole_head": measure_full_volume,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="see docs/reference/public-data.md")
    parser.add_argument(
        "test_directory", type=Path, help="the test split of `relumen mrpet-cohort`"
    )
    parser.add_argument("cache_directory", type=Path, help="caches BART's results")
    parser.add_argument("--parts", nargs="+", choices=measurements, default=list(measurements))
    parser.add_argument(
        "--cases", nargs="+", type=int, default=[2, 1, 5], help="the subjects' indices"
    )
    parser.add_argument("--planes", type=int, default=24, help="the slab thickness for tuning BART")
    parser.add_argument(
        "--priors", nargs="+", choices=PRIORS, default=["wavelet"], help="BART's priors"
    )
    options = parser.parse_args()
    all_cases = find_references(options.test_directory)
    cases = [all_cases[index] for index in options.cases]
    for name in options.parts:
        measurements[name](cases, options)


if __name__ == "__main__":
    main()
