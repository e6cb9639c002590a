"""Sample images for monitoring a training run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from relumen.training.sample_images import plot_sample_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_samples(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> "Figure":
    """Plot the speed of the input, the prediction and the target."""
    rows = {"input": batch["velocity"], "result": outputs["pred"], "target": batch["target"]}
    return plot_sample_rows(
        {title: field.norm(dim=1, keepdim=True) for title, field in rows.items()}
    )
