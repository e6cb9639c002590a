"""Each bundle's end-to-end cost in a new process, for each interface and each input size."""

import math
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from dicom_files import write_classic

from benchmarks.speed.cases import BATCH_SIZE, BUNDLES, FLAIR, FLOW, MRPET, SpeedCase, SpeedCases
from benchmarks.speed.costs import Cost, run_command
from relumen.bundle.loader import find_bundle_root
from relumen.io.flow.hdf5 import open_flow_hdf5
from relumen.io.nifti import read_nifti

Rows = list[tuple[str, list[float]]]
RELUMEN_EXECUTABLE = Path(sys.executable).with_name("relumen")
COMMANDS = {FLAIR: "flair", FLOW: "flow", MRPET: "mrpet"}
_LOAD_SCAN_CODE = {
    FLAIR: "from monai.transforms import LoadImage; scan = LoadImage()(source / 'a.nii.gz')",
    FLOW: "import h5py; file = h5py.File(source / 'a.h5'); "
    "scan = np.stack([file[key] for key in 'uvw'], 1)",
    MRPET: "from relumen.io.raw.cfl import read_cfl; scan = read_cfl(source / 'kspace.cfl')",
}
_AVX2_ENVIRONMENT = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def run_cli(case: SpeedCase, *options: str) -> list[float]:
    """Run `relumen`, and return total seconds, seconds without start-up, peak GB and PSNR."""
    command = [RELUMEN_EXECUTABLE, COMMANDS[case.bundle], case.input_directory, *options, "-o"]
    return _run_and_score(case, command)


def run_monai_bundle(case: SpeedCase, *options: str, **environment: str) -> list[float]:
    """Run `monai.bundle run`, and return the same metrics as `run_cli`."""
    root = find_bundle_root(case.bundle)
    command: list[object] = [sys.executable, "-m", "monai.bundle", "run", "--bundle_root", root]
    command += [*options, "--config_file", root / "configs/inference.yaml"]
    command += ["--dataset_dir", case.input_directory, "--output_dir"]
    return _run_and_score(case, command, **environment)


def run_python_api(case: SpeedCase) -> list[float]:
    """Call the predictor in a new process, and return the metrics of `run_cli`, without PSNR."""
    program = (
        "import pathlib, time, relumen, numpy as np; "
        f"source = pathlib.Path({str(case.input_directory)!r}); "
        f"{_LOAD_SCAN_CODE[case.bundle]}; predict = relumen.load({case.bundle!r}); "
        "relumen.runtime.enable_memory_reuse(); "
        "start = time.time(); predict(scan); print(f'done in {time.time() - start:.2f} s')"
    )
    return [*_parse_metrics(*run_command([sys.executable, "-c", program])), math.nan]


def run_deploy_app(case: SpeedCase, python: Path, build_directory: Path) -> list[float]:
    """Run the Deploy application on DICOM, and return the metrics of `run_cli`, without PSNR."""
    app_directory = build_directory / "apps" / case.bundle
    output_directory = case.directory / "out"
    study_directory = case.directory / "dicom"
    if not study_directory.is_dir():
        _write_study(case, study_directory)
    shutil.rmtree(output_directory, ignore_errors=True)
    command = [python, app_directory / "app", "-i", study_directory, "-o", output_directory]
    command += ["-m", app_directory / "models"]
    return [*_parse_metrics(*run_command(command)), math.nan]


def measure_interfaces(cases: SpeedCases, deploy_python: Path | None) -> Rows:
    """Run each bundle's clinical case through each interface."""
    rows = []
    build_directory = cases.cache_directory / "dist"
    if deploy_python:
        shutil.rmtree(build_directory, ignore_errors=True)
        build_script = Path(__file__).parents[2] / "distribution/build.py"
        run_command([sys.executable, build_script, "--output", build_directory])
    for bundle in BUNDLES:
        case = cases.get_case(bundle, "clinical")
        results = {
            "`relumen`": run_cli(case),
            "`monai.bundle run`": run_monai_bundle(case),
            "Python, no files written": run_python_api(case),
        }
        if deploy_python:
            results["Deploy, DICOM"] = run_deploy_app(case, deploy_python, build_directory)
        results["float32 on AVX2"] = run_monai_bundle(case, "--amp", "False", **_AVX2_ENVIRONMENT)
        rows += [(f"{COMMANDS[bundle]}, {label}", metrics) for label, metrics in results.items()]
    return rows


def measure_sizes(cases: SpeedCases) -> Rows:
    """Run each bundle's command on inputs of each size."""
    rows = []
    for bundle in BUNDLES:
        bundle_cases = {size: cases.get_case(bundle, size) for size in ("small", "clinical")}
        bundle_cases["10 times the voxels"] = cases.get_case(bundle, "large")
        size = "clinical" if bundle == FLAIR else "small"
        bundle_cases[f"{BATCH_SIZE} {size} cases"] = cases.get_batch(bundle_cases[size])
        if bundle == FLOW:
            bundle_cases["10 times the frames"] = cases.get_case(bundle, "long")
        if bundle == MRPET:
            bundle_cases["clinical, with PET"] = cases.get_case(bundle, "joint")
            bundle_cases["256³, with PET"] = cases.get_case(bundle, "cube")
        for label, case in bundle_cases.items():
            rows.append((f"{COMMANDS[bundle]}, {label}", run_cli(case)))
    return rows


def measure_start_up(cases: SpeedCases) -> Rows:
    """Return each command's start-up time, as the minimum of three runs."""
    commands: dict[str, list[object]] = {
        "`import monai`": [sys.executable, "-c", "import monai"],
        "`relumen --help`": [RELUMEN_EXECUTABLE, "--help"],
    }
    rows = [
        (name, [min(run_command(command)[1].seconds for _ in range(3))])
        for name, command in commands.items()
    ]
    for bundle in BUNDLES:
        runs = [run_cli(cases.get_case(bundle, "small")) for _ in range(3)]
        seconds = min(total_seconds - case_seconds for total_seconds, case_seconds, *_ in runs)
        rows.append((f"`relumen {COMMANDS[bundle]}`, less its case", [seconds]))
    return rows


def _run_and_score(case: SpeedCase, command: Sequence[object], **environment: str) -> list[float]:
    """Run `command` with the output directory appended, and score its result."""
    output_directory = case.directory / "out"
    shutil.rmtree(output_directory, ignore_errors=True)
    metrics = _parse_metrics(*run_command([*command, output_directory], **environment))
    return [*metrics, case.compute_psnr(case.read_result(output_directory))]


def _parse_metrics(log: str, cost: Cost) -> list[float]:
    case_seconds = sum(map(float, re.findall(r"done in ([\d.]+) s", log)))
    return [cost.seconds, case_seconds or math.nan, cost.gigabytes]


def _write_study(case: SpeedCase, directory: Path) -> None:
    """Write `case` as DICOM. That has no k-space, so MR-PET uses the last run's angiogram."""
    if case.bundle != FLOW:
        pattern = "scan/*.gz" if case.bundle == FLAIR else "out/*/*.gz"
        image = read_nifti(min(case.directory.glob(pattern)))
        voxels = (4000 * image / image.max()).numpy().astype(np.uint16)[None]
        write_classic(directory, 1, voxels, np.eye(4), SeriesDescription="FLAIR or TOF")
        return
    with open_flow_hdf5(case.input_directory / "a.h5") as series:
        velocity = np.stack([series.read_velocity(frame) for frame in range(series.frame_count)], 1)
    components = zip(velocity, ("RL", "AP", "IS"), strict=True)
    for series_number, (component, direction) in enumerate(components, start=1):
        write_classic(
            directory,
            series_number,
            np.round(1000 * component).astype(np.int16),
            np.eye(4),
            get_image_attributes=lambda frame, _: {"TriggerTime": 50 * frame},
            Manufacturer="GE",
            SeriesDescription=f"{direction} Flow",
        )
