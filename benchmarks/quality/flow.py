"""Measure 4dflow_wgan against interpolation, and print the docs' tables.

.venv/bin/python benchmarks/quality/implicit_flows.py flows
.venv/bin/python scripts/benchmark_flow.py DATA flows
"""

import argparse
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

import relumen
from relumen.flow.data.discovery import find_pairs
from relumen.flow.data.regions import split_wall_and_core
from relumen.flow.evaluation.metrics import compute_dice, compute_interpolations, score_frame
from relumen.flow.evaluation.samples import (
    TSNR_RANGES,
    EvaluationSample,
    iterate_evaluation_samples,
    predict_samples,
)
from relumen.flow.inference.cases import read_frame_volumes
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.flow.simulation.womersley_tube import WomersleyTube
from relumen.io.flow.hdf5 import get_stored_vencs, open_flow_hdf5
from relumen.io.table_writer import print_table
from relumen.transforms.symmetry import Symmetry
from relumen.transforms.upsampling import upsample_linear

Method = Callable[[Mapping[str, MetaTensor]], tuple[Tensor, Tensor]]
REGIONS = ("wall", "core")
THIN_SPEEDS_M_S = {"systole": 0.4, "diastole": 0.1, "slow diastole": 0.06}


def load_predictor(weights: str, use_magnitude: bool) -> FlowPredictor:
    """Load the flow predictor with `weights`."""
    predictor = relumen.load("4dflow_wgan", weights=weights, use_magnitude=use_magnitude)
    assert isinstance(predictor, FlowPredictor)
    return predictor


def create_method(predictor: FlowPredictor) -> Method:
    """Return a function from one frame's scan to its high-resolution velocity and mask."""

    def predict(scan: Mapping[str, MetaTensor]) -> tuple[Tensor, Tensor]:
        volumes = predictor.predict(scan).volumes
        return volumes["velocity"].as_tensor(), volumes["mask"].as_tensor()

    return predict


def compute_errors(result: Tensor, sample: EvaluationSample) -> list[float]:
    """Return the wall vNRMSE, core vNRMSE and mean speed outside / VENC, in per cent."""
    metrics = score_frame(result, sample.reference, sample.lumen_mask)
    outside = metrics["outside"]["mean_speed_m_s"] / (sample.venc_m_s or math.nan)
    return [*(100 * metrics[region]["vnrmse"] for region in REGIONS), 100 * outside]


def compute_best_interpolation_errors(sample: EvaluationSample) -> list[float]:
    """Return the minimum of each error over all interpolation baselines, for this frame."""
    results = compute_interpolations(sample.inputs["velocity"].as_tensor())
    return list(np.min([compute_errors(result, sample) for _, result in results], axis=0))


def measure_aorta(sample: EvaluationSample, methods: Mapping[str, Method]) -> None:
    """Print the errors of each method and baseline on the aorta CFD case."""
    rows = [
        (
            "trilinear",
            compute_errors(upsample_linear(sample.inputs["velocity"].as_tensor()), sample),
        ),
        ("best interpolation", compute_best_interpolation_errors(sample)),
        *(
            (name, compute_errors(method(sample.inputs)[0], sample))
            for name, method in methods.items()
        ),
    ]
    print_table(["Wall vNRMSE, %", "Core vNRMSE, %", "Speed outside, % of venc"], rows)


def measure_symmetry(sample: EvaluationSample, methods: Mapping[str, Method]) -> None:
    """Print the maximum change of vNRMSE under axis permutations and velocity reversal."""
    rows = []
    for name, method in methods.items():
        variants = []
        for order, sign in itertools.product(itertools.permutations(range(3)), (1, -1)):
            forward, inverse = (
                Symmetry(tuple(axis_order), (False,) * 3)
                for axis_order in (order, np.argsort(order))
            )
            affine = sample.inputs["velocity"].affine[:, [*order, 3]]
            transformed = {
                key: forward.transform_volume(volume.as_tensor())
                for key, volume in sample.inputs.items()
            }
            transformed["velocity"] = sign * forward.rotate_components(transformed["velocity"])
            result, _ = method(
                {key: MetaTensor(volume, affine=affine) for key, volume in transformed.items()}
            )
            variants.append(
                compute_errors(sign * inverse.transform_vector_field(result), sample)[:2]
            )
        rows.append((name, (100 * np.abs(np.divide(variants, variants[0]) - 1).max(0)).tolist()))
    print_table([f"Largest change of {region} vNRMSE, %" for region in REGIONS], rows)


def measure_held_out(directory: Path, predictors: Mapping[str, FlowPredictor]) -> None:
    """Print the mean errors on the test flows in `directory`, by SNR."""
    frame_errors = defaultdict(list)
    for files in find_pairs(directory):
        for sample in iterate_evaluation_samples(files):
            frame_errors[sample.snr, "best interpolation"].append(
                compute_best_interpolation_errors(sample)
            )
        for name, predictor in predictors.items():
            for sample, prediction in predict_samples(files, predictor):
                result = prediction.volumes["velocity"].as_tensor()
                frame_errors[sample.snr, name].append(compute_errors(result, sample))
    rows = []
    for (snr, name), frames in frame_errors.items():
        means = np.mean(frames, 0)
        baseline = np.mean(frame_errors[snr, "best interpolation"], 0)
        rows.append((f"{snr} SNR, {name}", [*means[:2], *(means / baseline)[:2], means[2]]))
    columns = [
        f"{region.title()} {quantity}" for quantity in ("vNRMSE, %", "ratio") for region in REGIONS
    ]
    print_table([*columns, "Speed outside, % of venc"], rows)


def measure_thin_vessels(methods: Mapping[str, Method], tube_count: int = 12) -> None:
    """Print the recovered flow in tubes two input voxels wide, with a margin of one voxel."""
    flow_percentages = defaultdict(list)
    rng = np.random.default_rng(0)
    for _ in range(tube_count):
        tube = WomersleyTube(64, 31 + 2 * rng.random(3), rng.standard_normal(3), radius=2.0)
        roi = torch.from_numpy(tube.compute_distances() < tube.radius + 2)
        axis = torch.from_numpy(tube.axis).float()
        for (phase, speed), snr in itertools.product(THIN_SPEEDS_M_S.items(), TSNR_RANGES):
            reference, lumen = tube.compute_flow(
                InflowWaveform(np.array([speed, 0j])), 0.0, alpha=1.0
            )
            simulated = PaperAcquisitionSimulator((TSNR_RANGES[snr],))(reference, lumen, rng)
            scan = {"velocity": simulated.velocity, "magnitude": simulated.magnitude}
            for name, method in methods.items():
                result, _ = method({key: MetaTensor(values) for key, values in scan.items()})
                flow, reference_flow = (
                    axis @ field[:, roi].sum(1) for field in (result, reference)
                )
                flow_percentages[f"{phase}, {speed} m/s, {snr} SNR", name].append(
                    100 * flow / reference_flow
                )
    labels = dict.fromkeys(label for label, _ in flow_percentages)
    rows = [
        (label, [float(np.mean(flow_percentages[label, name])) for name in methods])
        for label in labels
    ]
    print_table([f"Flow recovered, %, {name}" for name in methods], rows)


def measure_circle_of_willis(path: Path, methods: Mapping[str, Method]) -> None:
    """Print metrics at the input voxel centres, since the file has no high-resolution reference."""
    with open_flow_hdf5(path, with_mask=True) as series:
        vencs = get_stored_vencs(series)
        assert series.mask is not None and vencs is not None
        scan = read_frame_volumes(series, 0)
        lumen_mask = torch.from_numpy(series.mask[0] >= 0.5)
    core = split_wall_and_core(lumen_mask)[1]
    input_velocity = scan["velocity"].as_tensor()

    def compute_speed_metrics(velocity: Tensor) -> list[float]:
        speed = velocity.norm(dim=0)
        core_speed_ratio = speed[core].mean() / input_velocity.norm(dim=0)[core].mean()
        return [core_speed_ratio.item(), 100 * speed[~lumen_mask].mean().item() / vencs.min()]

    rows = [("input", [math.nan, *compute_speed_metrics(input_velocity)])]
    for name, method in methods.items():
        result, mask = (volume[..., ::2, ::2, ::2] for volume in method(scan))
        rows.append((name, [compute_dice(mask, lumen_mask), *compute_speed_metrics(result)]))
    print_table(["Lumen Dice", "Core speed / input's", "Speed outside, % of venc"], rows)


def main() -> None:
    """Run the measurements that the command line selects."""
    names = ["aorta", "symmetry", "held-out", "thin", "willis"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "data",
        type=Path,
        help="the directory that contains flow/; see docs/reference/public-data.md",
    )
    parser.add_argument("held_out", type=Path, help="a directory of solved test flows")
    parser.add_argument("--weights", nargs="+", default=["default", "smooth"])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()

    predictors = {}
    for use_magnitude, suffix in ((False, ""), (True, ", with magnitude")):
        for weights in options.weights:
            predictors[Path(weights).stem + suffix] = load_predictor(weights, use_magnitude)
    methods = {name: create_method(predictor) for name, predictor in predictors.items()}
    (aorta,) = iterate_evaluation_samples(find_pairs(options.data / "flow/aorta_cfd")[0])
    willis_path = options.data / "flow/circle_of_willis/example_data_LR.h5"
    measurements: dict[str, Callable[[], None]] = {
        "aorta": lambda: measure_aorta(aorta, methods),
        "symmetry": lambda: measure_symmetry(aorta, methods),
        "held-out": lambda: measure_held_out(options.held_out, predictors),
        "thin": lambda: measure_thin_vessels(methods),
        "willis": lambda: measure_circle_of_willis(willis_path, methods),
    }
    for name in options.only:
        measurements[name]()


if __name__ == "__main__":
    main()
