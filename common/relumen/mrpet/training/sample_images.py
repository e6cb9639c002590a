"""Plots of inputs, results and targets, for monitoring a training run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from relumen.physics.fourier import ifft_centred
from relumen.training.sample_images import plot_sample_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_samples(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> "Figure":
    """Plot the MR if the outputs have one, else the PET, else the hypoperfusion map."""
    if "mra" in outputs:
        zero_filled = ifft_centred(batch["kspace"] * batch["mask"][:, None]).norm(dim=1)
        rows = [
            volume.abs().movedim(1, -1)[:, None]
            for volume in (zero_filled, outputs["mra"], batch["mr_target"])
        ]
    elif "pet" in outputs:
        rows = [batch["pet_image"], outputs["pet"], batch["pet_target"]]
    else:
        rows = [batch["perfusion"], outputs["hypoperfusion"].sigmoid(), batch["hypoperfusion"]]
    return plot_sample_rows(dict(zip(("input", "result", "target"), rows, strict=True)))
