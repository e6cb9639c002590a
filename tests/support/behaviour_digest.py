"""Print hashes of a checkout's results, to compare two commits bit for bit on one machine.

Usage: python tests/support/behaviour_digest.py CHECKOUT DATA_DIRECTORY OUTPUT_DIRECTORY

It uses only the documented commands, so it runs on any commit. The first run writes the FLAIR
scans into DATA_DIRECTORY. Run it on both commits, and compare the printed lines with `diff`.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import torch

COMMANDS = ("flair", "flow", "mrpet", "unwrap", "flow-pairs", "flow-cohort", "mrpet-cohort")


def run_python(checkout, *arguments, directory=None):
    environment = os.environ | {"PYTHONPATH": str(checkout / "common"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def write_flair_scans(directory):
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((44, 48, 40)).T - [22, 24, 20], axis=-1).T
    for index in range(3):
        tissue = (radius < 17) * (300 + 60 * np.sin(radius + index))
        real_noise, imaginary_noise = rng.normal(0, 8, (2, *radius.shape))
        noisy = np.hypot(real_noise + tissue, imaginary_noise)
        (directory / f"s{index}").mkdir(parents=True)
        image = nibabel.Nifti1Image(noisy.astype(np.float32), np.eye(4))
        nibabel.save(image, directory / f"s{index}" / "flair.nii.gz")


def read_content(path):
    """Return a file's values as bytes, without timestamps, paths or class names."""
    if path.name.endswith(".nii.gz"):
        image = nibabel.load(path)
        return image.get_fdata().tobytes() + image.affine.tobytes()
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return b"".join(name.encode() + np.asarray(file[name]).tobytes() for name in file)
    if path.parent.name == "models":
        tensors = torch.load(path).items()
        return b"".join(name.encode() + value.numpy().tobytes() for name, value in tensors)
    if path.suffix == ".json" and "code_sha256" in (record := json.loads(path.read_bytes())):
        checks = [warning["check"] for warning in record["warnings"]]
        keys = [sorted(record), sorted(record["settings"]), sorted(record["files"])]
        return json.dumps([keys, checks, record["measurements"]]).encode()
    return path.read_bytes() if path.suffix in (".csv", ".json", ".cfl", ".s") else None


def main(checkout, data_directory, output):
    def run_command(*arguments):
        return run_python(checkout, "relumen.cli", *arguments)

    def run_training(bundle, dataset_directory):
        configs = ["--config_file", "['configs/train.yaml','configs/smoke.yaml']"]
        paths = ["--dataset_dir", dataset_directory, "--output_dir", output / f"train_{bundle}"]
        directory = checkout / "bundles" / bundle
        run_python(checkout, "monai.bundle", "run", *configs, *paths, directory=directory)

    if not data_directory.exists():
        write_flair_scans(data_directory)
    for command in COMMANDS:
        words = run_command(command, "--help").replace(",", " ").split()
        print(command, *sorted({word for word in words if word.startswith("--")}))
    flows = output / "flows"
    heads = output / "heads"
    counts = ["--solved", 0, "--analytic", 3, "--validation", 0, "--test", 0]
    run_command("flow-cohort", "-o", flows, *counts)
    counts = ["--train", 2, "--validation", 1, "--test", 0]
    run_command("mrpet-cohort", "-o", heads, *counts, "--voxel-mm", 3, "--raw")
    run_command("flair", data_directory / "s0", "-o", output / "flair")
    run_command("flow", min(flows.rglob("*.h5"), key=os.path.getsize), "-o", output / "flow")
    for method in ("network", "wavelet_cs"):
        options = ["-o", output / method, "--method", method]
        options += ["--findings"] if method == "network" else []
        run_command("mrpet", heads / "validation", *options)
    run_training("hdngan_flair", data_directory)
    run_training("4dflow_wgan", flows / "train")
    run_training("mrpet_vascular", heads)
    for path in sorted(output.rglob("*")):
        if path.is_file() and "mlflow" not in str(path) and (content := read_content(path)):
            print(hashlib.sha256(content).hexdigest()[:16], path.relative_to(output))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
