"""Kill a training run repeatedly, and check that its weights equal an uninterrupted run's.

    .venv/bin/python scripts/kill_training.py hdngan_flair DATA

Half of the kills occur at a random time, and half while a checkpoint or weights are written.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from relumen.bundle.loader import find_bundle_root
from relumen.io.weights import read_tensors

STAGES = {
    "hdngan_flair": ("noise", "smooth", "adversarial"),
    "4dflow_wgan": ("smooth", "adversarial"),
    "mrpet_vascular": ("pixel", "adversarial", "task"),
}


def start_training(
    bundle: str, dataset_directory: Path, output_directory: Path, epoch_count: int
) -> subprocess.Popen[bytes]:
    """Start or resume a smoke-sized run, which logs to `output_directory` + `.log`."""
    command = [sys.executable, "-m", "monai.bundle", "run"]
    command += ["--dataset_dir", str(dataset_directory.resolve())]
    command += ["--output_dir", str(output_directory)]
    command += ["--config_file", "['configs/train.yaml','configs/smoke.yaml']"]
    command += [f"--{stage}_epochs={epoch_count}" for stage in STAGES[bundle]]
    with output_directory.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, cwd=find_bundle_root(bundle), stdout=log, stderr=log)


def wait_for_writes(
    process: subprocess.Popen[bytes], output_directory: Path, write_count: int
) -> None:
    """Wait until `process` has created `write_count` new staging directories."""

    def find_staging_directories() -> set[Path]:
        patterns = (".partial*/", "models/.partial*/")
        return {path for pattern in patterns for path in output_directory.glob(pattern)}

    staging_directories = find_staging_directories()
    expected_count = len(staging_directories) + write_count
    while len(staging_directories) < expected_count:
        if process.poll() is not None:
            log = output_directory.with_suffix(".log").read_text()
            raise SystemExit(f"The run ended early:\n{log}")
        staging_directories |= find_staging_directories()
        time.sleep(0.0005)


def check_resumption(
    bundle: str, dataset_directory: Path, kill_count: int, epoch_count: int
) -> None:
    """Kill and resume a run `kill_count` times, and compare it with an uninterrupted run."""
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        reference_directory = Path(directory, "uninterrupted")
        resumed_directory = Path(directory, "resumed")
        for kill_index in range(kill_count):
            process = start_training(bundle, dataset_directory, resumed_directory, epoch_count)
            wait_for_writes(process, resumed_directory, rng.randint(1, 7) if kill_index else 1)
            delay_s = rng.uniform(0, 0.3)
            time.sleep(delay_s if kill_index % 2 else 0)
            process.kill()
            process.wait()
            checkpoint = resumed_directory / "checkpoint.pt"
            step = read_tensors(checkpoint)["iteration"] if checkpoint.exists() else None
            print(f"Kill {kill_index + 1}: the checkpoint is at step {step}", flush=True)
        for output_directory in (resumed_directory, reference_directory):
            if start_training(bundle, dataset_directory, output_directory, epoch_count).wait():
                raise SystemExit(output_directory.with_suffix(".log").read_text())
        step_count = read_tensors(reference_directory / "checkpoint.pt")["iteration"]
        print(f"The run has {step_count} steps.")
        for path in sorted(reference_directory.glob("models/*.pt")):
            resumed = read_tensors(resumed_directory / "models" / path.name)
            torch.testing.assert_close(resumed, read_tensors(path), rtol=0, atol=0)
            print(f"{path.name} is bitwise identical.")


def main() -> None:
    """Parse the command line and run the check."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bundle", choices=STAGES)
    parser.add_argument("data", type=Path, help="the dataset_dir of train.yaml")
    parser.add_argument("--kills", type=int, default=20, help="the number of kills")
    parser.add_argument("--epochs", type=int, default=8, help="the number of epochs in each stage")
    options = parser.parse_args()
    check_resumption(options.bundle, options.data, options.kills, options.epochs)


if __name__ == "__main__":
    main()
