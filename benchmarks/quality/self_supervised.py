"""Compare self-supervised fine-tuning of hdngan_flair with supervised, on noise unlike training's.

    python -m benchmarks.quality.self_supervised DATA_DIRECTORY --work DIRECTORY

Both runs use the same noisy patches, optimisers and number of steps. The self-supervised run reads
only the noisy files. Finished runs are reused from `--work`.
"""

import argparse
import dataclasses
import logging
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigWorkflow
from torch import Tensor

import relumen
from relumen.bundle.loader import find_bundle_root
from relumen.data.volume import compute_bounding_box
from relumen.flair.data.discovery import ScanFiles
from relumen.flair.data.noisy_scans import NoisyScan
from relumen.flair.data.scans import Scan, load_scan
from relumen.io.nifti import read_nifti, write_nifti
from relumen.io.table_writer import print_table
from relumen.physics.noise import sample_complex_noise
from relumen.transforms.brain_mask import compute_filled_support

SUBJECTS = {
    "train": {
        "p07": "ljubljana_3d_flair/p07_FLAIR",
        "P14": "mslesseg/P14_T1_FLAIR",
        "sub1": "uih_t1/sub1_T1w_brain",
    },
    "validation": {"p19": "ljubljana_3d_flair/p19_FLAIR"},
    "test": {
        "p26": "ljubljana_3d_flair/p26_FLAIR",
        "P18": "mslesseg/P18_T1_FLAIR",
        "sub2": "uih_t1/sub2_T1w_brain",
    },
}
NOISE_LEVEL = 0.15
G_FACTOR_SIGMA_VOXELS = 40.0
SLAB_PLANE_COUNT = 48
SCORED_PLANE_COUNT = 16
STEPS_PER_EPOCH = 25
BATCH_SIZE = 2
INITIAL_WEIGHTS = "smooth"


def compute_oblique_response(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Blur by 1.2 voxels along an in-plane diagonal, and by 0.3 across it."""
    along = (x + y) / math.sqrt(2)
    across = torch.hypot((x - y) / math.sqrt(2), z)
    return torch.exp(-2 * torch.pi**2 * ((1.2 * along) ** 2 + (0.3 * across) ** 2))


def compute_band_pass_response(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Amplify the in-plane frequencies around 0.25 cycles per voxel, as edge enhancement does."""
    return 0.3 + torch.exp(-0.5 * ((torch.hypot(x, y) - 0.25) / 0.06) ** 2)


# Training has only white noise, and separable low-pass filters along the grid's axes.
NOISE_RESPONSES = {
    "oblique": compute_oblique_response,
    "band_pass": compute_band_pass_response,
}


def load_slab(data_directory: Path, subject: str, stem: str) -> Scan:
    """Load the axial planes around 60% of the height of a skull-stripped scan's brain."""
    scan = load_scan(ScanFiles(subject, subject, data_directory / "brain" / f"{stem}.nii.gz"))
    brain = torch.from_numpy(compute_filled_support(scan.reference.numpy()))
    x, y, z = compute_bounding_box(brain.numpy(), 4)
    start = round(z.start + 0.6 * (z.stop - z.start)) - SLAB_PLANE_COUNT // 2
    roi = (x, y, slice(start, start + SLAB_PLANE_COUNT))
    reference = scan.reference[roi] / scan.reference[roi][brain[roi]].mean()
    return dataclasses.replace(
        scan, reference=reference, brain=brain[roi], lesions=scan.lesions[roi]
    )


def simulate_noisy_scan(scan: Scan, noise_name: str) -> Tensor:
    """Add filtered Rician noise whose level doubles from the periphery to the centre."""
    shape = scan.reference.shape
    frequencies = torch.meshgrid([torch.fft.fftfreq(size) for size in shape], indexing="ij")
    response = NOISE_RESPONSES[noise_name](*frequencies)
    white_noise = sample_complex_noise(
        shape, np.random.default_rng(zlib.crc32(scan.subject.encode()))
    )
    noise = torch.fft.ifftn(
        torch.fft.fftn(white_noise) * response / response.square().mean().sqrt()
    )
    indices = torch.from_numpy(np.indices(shape)).movedim(0, -1).float()
    distances = (indices - indices[scan.brain].mean(0)).norm(dim=-1)
    g_factor = 1 + torch.exp(-0.5 * (distances / G_FACTOR_SIGMA_VOXELS) ** 2)
    noise_std = NOISE_LEVEL * g_factor / g_factor[scan.brain].square().mean().sqrt()
    noisy: Tensor = (scan.reference + noise_std * noise).abs()
    return noisy


def write_training_data(data_directory: Path, directory: Path, noise_name: str) -> None:
    """Write the noisy scans to `noisy`, and the same scans with their references to `pairs`."""
    for split in ("train", "validation"):
        for subject, stem in SUBJECTS[split].items():
            scan = load_slab(data_directory, subject, stem)
            noisy = scan.to_meta_tensor(simulate_noisy_scan(scan, noise_name))
            write_nifti(directory / "noisy" / split / subject / "flair.nii.gz", noisy)
            pair_directory = directory / "pairs" / split / subject
            write_nifti(pair_directory / "fast.nii.gz", noisy)
            write_nifti(pair_directory / "standard.nii.gz", scan.to_meta_tensor(scan.reference))


def load_pair(files: ScanFiles) -> NoisyScan:
    """Load the voxels that `load_noisy_scan` would, with their true target and noise level."""
    assert files.fast is not None
    scan = load_scan(ScanFiles(files.name, files.subject, files.fast))
    scale = read_nifti(files.fast).as_tensor()[scan.brain].mean()
    target = read_nifti(files.reference).as_tensor() / scale
    volumes = {
        "image": scan.reference,
        "target": target,
        "loss_mask": scan.brain,
        "noise_std": torch.full_like(target, NOISE_LEVEL / scale.item()),
    }
    return NoisyScan(scan.subject, volumes, torch.zeros(()), scan.brain_voxels)


def compute_true_mse_ratio(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
    """Compute the quantity that the self-supervised loss estimates, from the clean target."""
    errors = ((outputs["pred"] - batch["target"]) / batch["noise_std"]).square()
    return (errors * batch["loss_mask"]).sum() / batch["loss_mask"].sum()


def fine_tune(directory: Path, is_supervised: bool, options: argparse.Namespace) -> Path:
    """Run train.yaml with self_supervised.yaml, and return the path of the best weights."""
    bundle_root = find_bundle_root("hdngan_flair")
    name = "supervised" if is_supervised else "self_supervised"
    output_directory = directory / f"{name}_{options.epochs}_{options.lr_scale}"
    settings: dict[str, Any] = {
        "dataset_dir": str(directory / ("pairs" if is_supervised else "noisy")),
        "output_dir": str(output_directory),
        "bundle_root": str(bundle_root),
        "finetune_from": INITIAL_WEIGHTS,
        "epochs": options.epochs,
        "batch_size": BATCH_SIZE,
        "samples_per_epoch": BATCH_SIZE * STEPS_PER_EPOCH,
        "validation_samples": 8,
        "patch_size": 24,
    }
    if options.lr_scale is not None:
        settings["lr_scale"] = options.lr_scale
    if is_supervised:
        # The ordinary pair dataset permutes the axes, which would weaken this baseline.
        module = "benchmarks.quality.self_supervised"
        settings |= {
            "cohort::load_case::_target_": f"{module}.load_pair",
            "terms::estimated_mse_ratio::_target_": f"{module}.compute_true_mse_ratio",
            "train::trainer::simulator": "$dict",
        }
    configs = [
        str(bundle_root / "configs" / f"{name}.yaml") for name in ("train", "self_supervised")
    ]
    workflow = ConfigWorkflow(configs, logging_file=False, **settings)
    workflow.initialize()
    workflow.run()
    return output_directory / "models" / "model.pt"


def measure_gains(noise_name: str, options: argparse.Namespace) -> None:
    """Print the MSE in the brain before and after each fine-tuning, times 1000."""
    directory = options.work / noise_name
    write_training_data(options.data_directory, directory, noise_name)
    weights = [fine_tune(directory, is_supervised, options) for is_supervised in (False, True)]
    predictors = [
        relumen.load("hdngan_flair", weights=path) for path in (INITIAL_WEIGHTS, *weights)
    ]
    start = (SLAB_PLANE_COUNT - SCORED_PLANE_COUNT) // 2
    planes = (..., slice(start, start + SCORED_PLANE_COUNT))
    errors = {}
    for subject, stem in SUBJECTS[options.split].items():
        scan = load_slab(options.data_directory, subject, stem)
        noisy = simulate_noisy_scan(scan, noise_name)[planes].contiguous()
        results = [
            predictor.predict({"image": scan.to_meta_tensor(noisy)}).volumes["denoised"].as_tensor()
            for predictor in predictors
        ]
        errors[subject] = [
            1000 * (image - scan.reference[planes])[scan.brain[planes]].square().mean().item()
            for image in (noisy, *results)
        ]
    errors["Mean"] = np.mean(list(errors.values()), axis=0).tolist()
    print_table(
        ["Input", "Before", "Self-supervised", "Supervised", "Fraction of the gain"],
        [
            (f"{noise_name}, {subject}", [*row, (row[1] - row[2]) / (row[1] - row[3])])
            for subject, row in errors.items()
        ],
        decimals=2,
    )


def main() -> None:
    """Run the benchmark for each selected noise model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--noise", nargs="+", choices=NOISE_RESPONSES, default=NOISE_RESPONSES)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--epochs", type=int, default=2, help=f"of {STEPS_PER_EPOCH} steps")
    parser.add_argument("--lr-scale", type=float, help="by default, that of the overlay")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("relumen").setLevel(logging.INFO)
    for noise_name in options.noise:
        measure_gains(noise_name, options)


if __name__ == "__main__":
    main()
