"""Create the README's image from a test scan: python examples/readme_image.py DATA_DIRECTORY."""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import relumen
from relumen.data.volume import compute_bounding_box, reorient_to_ras, to_volume
from relumen.io.nifti import read_nifti
from relumen.physics.noise import add_rician_noise

SCAN = "brain/ljubljana_3d_flair/p26_FLAIR.nii.gz"
IMAGE_PATH = Path(__file__).parents[1] / "docs/images/flair-before-after.png"
NOISE_LEVEL = 0.15
SLAB = slice(80, 120)  # through the lateral ventricles


def main(data_directory: Path) -> None:
    """Denoise a slab of the scan with simulated noise, and plot its central slice."""
    reference = reorient_to_ras(read_nifti(data_directory / SCAN)).as_tensor().relu()[..., SLAB]
    reference /= reference[reference > 0].mean()
    noisy = add_rician_noise(reference, NOISE_LEVEL, np.random.default_rng(0))
    prediction = relumen.load("hdngan_flair").predict({"image": to_volume(noisy)})
    panels: dict[str, torch.Tensor] = {
        f"Input, with {NOISE_LEVEL:.0%} simulated noise": noisy,
        "Denoised": prediction.volumes["denoised"].as_tensor(),
        "Original scan": reference,
    }
    rows, columns, _ = compute_bounding_box(reference.numpy() > 0, margin=4)
    figure = Figure((9, 4.3), dpi=100, facecolor="black", layout="constrained")
    for axes, (title, volume) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        pixels = volume[rows, columns, volume.shape[2] // 2].T
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1.9, origin="lower")
        axes.set_title(title, color="white")
        axes.set_axis_off()
    figure.savefig(IMAGE_PATH)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
