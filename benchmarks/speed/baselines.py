"""Each bundle against other tools, and the papers' networks before and after optimisation."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import Tensor

from benchmarks.baselines import stir_comparison
from benchmarks.baselines.bart import Bart, find_best_weight
from benchmarks.speed.cases import (
    BATCH_SIZE,
    FLAIR,
    FLOW,
    MRPET,
    NOISE_LEVEL,
    SpeedCase,
    SpeedCases,
)
from benchmarks.speed.costs import measure_call
from benchmarks.speed.interfaces import Rows, run_cli
from relumen.bundle.loader import find_bundle_root
from relumen.data.kspace import RawMr
from relumen.flair.training.grid_patches import compute_block_centres, crop_block
from relumen.inference.tiling import PatchInferer
from relumen.io.flow.hdf5 import open_flow_hdf5
from relumen.io.nifti import read_nifti
from relumen.io.raw.cfl import read_cfl
from relumen.io.weights import save_weights
from relumen.mrpet.reconstruction.mr_scan import MrScan
from relumen.networks.dense_generator import DenseGenerator
from relumen.networks.munet import MUNet
from relumen.studies.flair_baselines import STRENGTHS, run_bm4d, run_non_local_means
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.upsampling import upsample_cubic

_PAPER_SUBSAMPLING = 24  # all patches cost the same, so only one in this many is timed
_PAPER_BLOCK_SIZE = 64


def compare_baselines(cases: SpeedCases) -> Rows:
    """Return each method's seconds, its seconds / Relumen's, and its PSNR.

    The papers' networks have no trained weights, and so no PSNR.
    """
    rows = []
    for group in (
        _compare_flair(cases),
        _compare_flow(cases.get_case(FLOW, "long")),
        _compare_mr(cases.get_case(MRPET, "clinical")),
        _compare_pet(),
    ):
        for name, (seconds, psnr) in group:
            relumen_seconds = group[0][1][0]
            rows.append((name, [seconds, seconds / relumen_seconds, psnr]))
    return rows


def _compare_flair(cases: SpeedCases) -> Rows:
    case = cases.get_case(FLAIR, "clinical")
    scan = cases.load_flair_scan()
    _, relumen_seconds, _, psnr = run_cli(cases.get_batch(case))
    noisy = read_nifti(case.input_directory / "a.nii.gz").as_tensor()
    bm4d_result, bm4d_seconds = run_bm4d(scan, noisy, NOISE_LEVEL, cases.cache_directory)
    candidates = []
    for strength in STRENGTHS:
        denoised, cost = measure_call(
            partial(run_non_local_means, scan, noisy, strength * NOISE_LEVEL)
        )
        candidates.append([cost.seconds, case.compute_psnr(denoised)])
    _, paper_cost = measure_call(partial(_run_on_blocks, MUNet().eval(), noisy, scan.brain))
    return [
        ("**FLAIR, a brain in a batch**", [relumen_seconds / BATCH_SIZE, psnr]),
        ("BM4D", [bm4d_seconds, case.compute_psnr(bm4d_result)]),
        ("dipy's non-local means", max(candidates, key=lambda row: row[1])),
        ("The paper's MU-Net", [paper_cost.seconds, math.nan]),
    ]


def _compare_flow(case: SpeedCase) -> Rows:
    _, relumen_seconds, _, psnr = run_cli(case, "--formats", "hdf5")
    with open_flow_hdf5(case.input_directory / "a.h5") as series:
        velocity = torch.from_numpy(series.read_velocity(0))
        frame_count = series.frame_count
    candidates = []
    for sigma in (0.01, 0.4, 0.6, 0.8):
        upsampled, cost = measure_call(partial(_blur_and_upsample, velocity, sigma))
        candidates.append([cost.seconds, case.compute_psnr(upsampled)])
    slab = velocity[:, : velocity.shape[1] // _PAPER_SUBSAMPLING]
    _, paper_cost = measure_call(partial(_run_on_patches, DenseGenerator().eval(), slab))
    return [
        ("**4D flow, a frame of 20, to HDF5**", [relumen_seconds / frame_count, psnr]),
        ("Cubic interpolation", max(candidates, key=lambda row: row[1])),
        ("The paper's generator", [_PAPER_SUBSAMPLING * paper_cost.seconds, math.nan]),
    ]


def _blur_and_upsample(velocity: Tensor, sigma: float) -> Tensor:
    return upsample_cubic(apply_gaussian_blur(velocity, sigma))


def _compare_mr(case: SpeedCase) -> Rows:
    _, relumen_seconds, _, psnr = run_cli(case)
    rows = [("**MR angiogram**", [relumen_seconds, psnr])]
    if not shutil.which("bart"):
        print("Skipping BART: it is not installed.")
        return rows
    bart = Bart(_read_raw_mr(case), case.directory / "bart", case.directory / "bart")
    weight = find_best_weight(
        lambda weight: case.compute_psnr(bart.run_pics("wavelet", weight)[0]), 0.004
    )
    image, seconds = bart.run_pics("wavelet", weight)
    return [*rows, ("BART `ecalib` and `pics`", [seconds, case.compute_psnr(image)])]


def _compare_pet() -> Rows:
    if not shutil.which("OSMAPOSL"):
        print("Skipping STIR: it is not installed.")
        return []
    scanner = next(iter(stir_comparison.SCANNERS.values()))
    relumen_result, stir_result = stir_comparison.compare_on_analytic_data(scanner)
    return [
        ("**PET by OSEM**", [relumen_result.seconds, relumen_result.psnr_db]),
        ("STIR `OSMAPOSL`", [stir_result.seconds, stir_result.psnr_db]),
    ]


@torch.inference_mode()
def compare_paper_networks(cases: SpeedCases) -> Rows:
    """Return unoptimised and optimised seconds, their ratio, and the RMS difference in percent.

    The difference is between reduced and full precision, at the same tiling.
    """
    scan = cases.load_flair_scan()
    flair_path = cases.get_case(FLAIR, "clinical").input_directory / "a.nii.gz"
    noisy = read_nifti(flair_path).as_tensor() * scan.brain
    with open_flow_hdf5(cases.get_case(FLOW, "small").input_directory / "a.h5") as series:
        velocity = torch.from_numpy(series.read_velocity(0))
    small_raw = _read_raw_mr(cases.get_case(MRPET, "small"))
    clinical_scan = MrScan.from_input(_read_raw_mr(cases.get_case(MRPET, "clinical")), "cpu")
    mr = clinical_scan.create_network_data(1.0)[0].select_slab(slice(84, 132))
    # For each bundle: the unoptimised call, the input to time, and the input to compare.
    jobs: dict[str, tuple[Callable[[Any], object], Any, Any]] = {
        FLAIR: (
            lambda network: _run_on_blocks(network.body, noisy, scan.brain),
            noisy,
            noisy[80:100, 60:130, 60:130],
        ),
        FLOW: (
            lambda network: _run_on_patches(network.body, velocity),
            velocity,
            velocity[:, :16, :16, :16],
        ),
        MRPET: (
            lambda network: network.reconstruct_mr(mr, False),
            small_raw.kspace,
            small_raw.kspace,
        ),
    }
    rows = []
    for bundle, (run_unoptimised, full_volume, patch) in jobs.items():
        predictor = _create_paper_predictor(cases, bundle, amp=True)
        float32_predictor = _create_paper_predictor(cases, bundle, amp=False)
        actual = predictor(patch)
        expected = float32_predictor(patch)
        difference = (actual - expected).norm() / expected.norm()
        _, baseline_cost = measure_call(partial(run_unoptimised, float32_predictor.network))
        if bundle == MRPET:  # exclude coil map estimation from the timing
            reconstructor = predictor.method.mr
            with reconstructor.loaded.engine.autocast():
                _, cost = measure_call(partial(reconstructor.inferer, mr, predictor.network))
        else:
            _, cost = measure_call(partial(predictor, full_volume))
        speedup = baseline_cost.seconds / cost.seconds
        rows.append(
            (bundle, [baseline_cost.seconds, cost.seconds, speedup, 100 * difference.item()])
        )
    return rows


def _create_paper_predictor(cases: SpeedCases, bundle: str, amp: bool) -> Any:
    """Create the paper's predictor with random weights, also in zero-initialised layers."""
    root = find_bundle_root(bundle)
    weights = cases.cache_directory / f"{bundle}.pt"
    parser = ConfigParser()
    parser.read_config([root / f"configs/{name}.yaml" for name in ("inference", "paper")])
    parser.update({"bundle_root": root, "weights": weights, "amp": amp, "device": "cpu"})
    torch.manual_seed(0)
    network = parser.get_parsed_content("network_def")
    for parameter in network.parameters():
        if not parameter.any():
            parameter.data.normal_(0, 0.003)
    save_weights(network, weights)
    return parser.get_parsed_content("predictor")


@torch.inference_mode()
def _run_on_blocks(network: Callable[[Tensor], Tensor], scan: Tensor, brain: Tensor) -> None:
    """Run `network` on the minimum number of blocks that cover `brain`."""
    for centre in compute_block_centres(brain, _PAPER_BLOCK_SIZE):
        network(crop_block([scan], centre, _PAPER_BLOCK_SIZE)[None])


@torch.inference_mode()
def _run_on_patches(network: Callable[[Tensor], Tensor], velocity: Tensor) -> None:
    PatchInferer(side=12, margin=2)(velocity[None], network)


def _read_raw_mr(case: SpeedCase) -> RawMr:
    kspace = read_cfl(case.input_directory / "kspace.cfl")
    return RawMr(kspace, kspace.shape[1:], np.eye(4), in_scanner=False)
