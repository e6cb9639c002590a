"""Denoise generated FLAIR files in a MONAI `Compose`, in the workers of a `DataLoader`."""

import sys
from pathlib import Path

from monai.data import DataLoader, Dataset
from monai.transforms import Compose, LoadImaged, SaveImaged

from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.inference.transforms import DenoiseFlaird
from relumen.flair.simulation.phantom import generate_phantom
from relumen.io.nifti import write_nifti


def main(output_dir: Path) -> None:
    """Write two noisy phantoms and their denoised versions to `output_dir`, and print errors."""
    phantoms = [generate_phantom((56, 64, 52), seed=seed) for seed in (1, 2)]
    cases = []
    for index, phantom in enumerate(phantoms):
        path = output_dir / f"head{index}.nii.gz"
        write_nifti(path, phantom.to_meta_tensor(add_seeded_noise(phantom, "demo", 0.1)))
        cases.append({"image": path, "noisy": path})

    transform = Compose(
        [
            LoadImaged(["image", "noisy"], ensure_channel_first=True),
            DenoiseFlaird("image", weights="smooth"),
            SaveImaged("image", output_dir=output_dir, output_postfix="denoised", print_log=False),
        ]
    )
    loader = DataLoader(Dataset(cases, transform), num_workers=1)
    for batch, phantom in zip(loader, phantoms, strict=True):
        before, after = (
            (batch[key] - phantom.reference).square().mean().sqrt().item()
            for key in ("noisy", "image")
        )
        print(f"RMS error of a simulated head: {before:.3f} before, {after:.3f} after")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
