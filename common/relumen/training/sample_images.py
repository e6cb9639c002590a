"""Plots of validation samples."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_sample_rows(rows: Mapping[str, Tensor]) -> "Figure":
    """Plot the middle slice of each sample in each row, in the grey scale of the row `target`."""
    from matplotlib.figure import Figure

    column_count = min(len(rows["target"]), 6)
    figure = Figure(figsize=(2 * column_count, 6.4), layout="constrained")
    for axes, (title, patches) in zip(
        figure.subplots(3, column_count, squeeze=False), rows.items(), strict=True
    ):
        for axis, patch, target in zip(axes, patches, rows["target"], strict=False):
            middle_slice = patch[0, :, :, patch.shape[-1] // 2].T.float().cpu().numpy()
            axis.imshow(
                middle_slice,
                "gray",
                vmin=target.min().item(),
                vmax=target.max().item(),
                origin="lower",
            )
            axis.set(title=title, xticks=[], yticks=[])
    return figure
