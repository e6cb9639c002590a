"""The cost of each inference step and of training, measured in this process."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

from benchmarks.speed.cases import (
    ACCELERATION,
    BUNDLES,
    FLAIR,
    FLOW,
    MRPET,
    NOISE_LEVEL,
    SpeedCases,
    generate_vessels,
    write_flow_pair,
)
from benchmarks.speed.costs import count_operations, measure_call, measure_matmul_flops
from benchmarks.speed.interfaces import COMMANDS, Rows
from relumen.bundle.loader import build_component, find_bundle_root
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.evaluation.metrics import FlairScorer
from relumen.flair.inference.report import render_flair_report
from relumen.flow.evaluation.metrics import score_frame
from relumen.flow.inference.cases import read_frame_volumes
from relumen.flow.inference.report import render_flow_report
from relumen.io.flow.hdf5 import open_flow_hdf5, open_flow_hdf5_writer, split_components
from relumen.io.nifti import read_nifti, write_nifti
from relumen.mrpet.evaluation.metrics import MraScorer
from relumen.mrpet.inference.report import render_mrpet_report
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference

_WARM_UP_STEP_COUNT = 4
_TIMED_STEP_COUNT = 24
_SINGLE_STAGE_OVERRIDES: dict[str, dict[str, Any]] = {
    FLAIR: {"noise_epochs": 0, "adversarial_epochs": 0, "phantoms": 0},
    FLOW: {"adversarial_epochs": 0},
    MRPET: {"parts": "mr,pet", "adversarial_epochs": 0},
}


class StepProfiler:
    """Runs the steps of one clinical case, and records their costs in `rows`."""

    def __init__(self, cases: SpeedCases, bundle: str) -> None:
        self.case = cases.get_case(bundle, "clinical")
        self.rows = Rows()
        paths = {"dataset_dir": self.case.input_directory, "output_dir": cases.cache_directory}
        self.runner = build_component(bundle, "evaluator", **paths, device="cpu")

    def run_step(self, name: str, function: Callable[[], Any]) -> Any:
        result, cost = measure_call(function)
        self.rows.append((f"{COMMANDS[self.case.bundle]}, {name}", [*cost, math.nan]))
        return result

    def run_inference(self, volumes: dict[str, Any]) -> Any:
        """Run the predictor, and also record its FLOP/s as a percentage of a matrix product's."""
        operation_count = count_operations(lambda: self.runner.predictor.predict(volumes))
        result = self.run_step("inference", lambda: self.runner.predictor.predict(volumes))
        metrics = self.rows[-1][1]
        metrics[2] = 100 * operation_count / metrics[0] / measure_matmul_flops()
        return result


def measure_components(cases: SpeedCases) -> Rows:
    """Return the time and memory of each step of each bundle."""
    return [*_profile_flair(cases), *_profile_flow(cases), *_profile_mr(cases)]


def _profile_flair(cases: SpeedCases) -> Rows:
    profiler = StepProfiler(cases, FLAIR)
    reference = cases.load_flair_scan()
    output_path = cases.cache_directory / "written.nii.gz"
    profiler.run_step("simulation", lambda: add_seeded_noise(reference, "speed", NOISE_LEVEL))
    scan = profiler.run_step(
        "reading", lambda: read_nifti(profiler.case.input_directory / "a.nii.gz")
    )
    prediction = profiler.run_inference({"image": scan})
    result = prediction.volumes["denoised"]
    provenance = profiler.runner.provenance
    profiler.run_step("writing", lambda: write_nifti(output_path, result, scan))
    profiler.run_step(
        "report",
        lambda: render_flair_report("a", scan, result, prediction.measurements, provenance),
    )
    profiler.run_step("metrics", lambda: FlairScorer(reference)(result.as_tensor()))
    return profiler.rows


def _profile_flow(cases: SpeedCases) -> Rows:
    def write_result() -> None:
        with open_flow_hdf5_writer(cases.cache_directory / "written.h5", 1, {}) as write_frame:
            write_frame(0, split_components(result.numpy()))

    profiler = StepProfiler(cases, FLOW)
    reference = generate_vessels((384, 320, 80))
    profiler.run_step(
        "simulation", lambda: write_flow_pair(reference, cases.cache_directory / "simulated")
    )
    with open_flow_hdf5(profiler.case.input_directory / "a.h5") as series:
        volumes = profiler.run_step("reading", lambda: read_frame_volumes(series, 0))
        prediction = profiler.run_inference(volumes)
    result = prediction.volumes["velocity"].as_tensor()
    provenance = profiler.runner.provenance
    profiler.run_step("writing", write_result)
    profiler.run_step("report", lambda: render_flow_report("a", prediction, 0, provenance))
    profiler.run_step("metrics", lambda: score_frame(result, reference[:3], reference[3] >= 0.5))
    return profiler.rows


def _profile_mr(cases: SpeedCases) -> Rows:
    profiler = StepProfiler(cases, MRPET)
    reference = get_scan_matrix_reference(cases.generate_mrpet_subject())
    output_path = cases.cache_directory / "written.nii.gz"
    profiler.run_step("simulation", lambda: Protocol(ACCELERATION).simulate_mr(reference, "speed"))
    prediction = profiler.run_inference(profiler.run_step("reading", profiler.runner.cases[0].read))
    result = prediction.volumes["mra"]
    provenance = profiler.runner.provenance
    profiler.run_step("writing", lambda: write_nifti(output_path, result))
    profiler.run_step("report", lambda: render_mrpet_report("a", prediction, "", [], provenance))
    profiler.run_step(
        "vessel metrics", lambda: MraScorer(reference).compute_vessel_metrics(result.as_tensor())
    )
    return profiler.rows


def measure_training(cases: SpeedCases) -> Rows:
    """Return steps/s in float32 and by default, their ratio, the data wait in percent, and GB."""
    rows = []
    for bundle in BUNDLES:
        dataset_directory = _write_training_data(cases, bundle)
        float32_rate, _ = _time_training(bundle, dataset_directory, amp=False)
        (rate, wait_fraction), cost = measure_call(
            partial(_time_training, bundle, dataset_directory, amp=True)
        )
        metrics = [float32_rate, rate, rate / float32_rate, 100 * wait_fraction, cost.gigabytes]
        rows.append((COMMANDS[bundle], metrics))
    return rows


def _time_training(bundle: str, dataset_directory: Path, amp: bool) -> tuple[float, float]:
    """Return the steps per second, and the fraction of the time spent waiting for data."""
    parser = ConfigParser()
    parser.read_config(find_bundle_root(bundle) / "configs/train.yaml")
    settings = {"dataset_dir": dataset_directory, "amp": amp, "device": "cpu"}
    parser.update({**settings, **_SINGLE_STAGE_OVERRIDES[bundle]})
    parser["train::trainer::handlers"] = []
    torch.manual_seed(0)
    trainer = parser.get_parsed_content("train::trainer")
    timestamps = []
    for event in (Events.ITERATION_STARTED, Events.ITERATION_COMPLETED):
        trainer.add_event_handler(event, lambda: timestamps.append(time.perf_counter()))
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED(once=_WARM_UP_STEP_COUNT + _TIMED_STEP_COUNT), trainer.terminate
    )
    trainer.run()
    durations = np.diff(timestamps[2 * _WARM_UP_STEP_COUNT - 1 :])
    wait_seconds, step_seconds = durations.reshape(-1, 2).sum(0)
    total_seconds = wait_seconds + step_seconds
    return _TIMED_STEP_COUNT / total_seconds, wait_seconds / total_seconds


def _write_training_data(cases: SpeedCases, bundle: str) -> Path:
    """Write one subject twice, for training and for validation, and return the dataset's path."""
    root = cases.cache_directory / "training" / bundle
    for directory in (root / "a", root / "b"):
        if directory.is_dir():
            continue
        directory.mkdir(parents=True)
        if bundle == FLAIR:
            scan = cases.load_flair_scan()
            write_nifti(directory / "flair.nii.gz", scan.to_meta_tensor(scan.reference))
        elif bundle == FLOW:
            write_flow_pair(generate_vessels((96, 96, 80)), directory / "flow")
        else:
            cases.generate_mrpet_subject().write(directory)
    return root
