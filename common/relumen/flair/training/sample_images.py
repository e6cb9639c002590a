"""Plots of validation samples before and after denoising."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from relumen.training.sample_images import plot_sample_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_samples(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> "Figure":
    """Plot the input, result and target of a batch."""
    return plot_sample_rows(
        {"input": batch["image"], "result": outputs["pred"], "target": batch["target"]}
    )
