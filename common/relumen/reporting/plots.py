"""Matplotlib plots for reports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINT_GRID_SIZE = 300  # cells along the longer side of a point cloud
_TOTAL_MARKER_AREA = 4e4  # in typographic points squared, as is the range
_MARKER_AREA_RANGE = (1.5, 40)


class Plot(NamedTuple):
    """A figure, and the text below it."""

    caption: str
    figure: "Figure"


def create_plot(caption: str) -> tuple[Plot, "Axes"]:
    """Create an empty plot, and return it with its axes."""
    from matplotlib.figure import Figure

    figure = Figure((5, 4), dpi=110)
    return Plot(caption, figure), figure.add_axes((0.15, 0.13, 0.8, 0.82))


def plot_curves(
    caption: str, x_label: str, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], style: str = ".-"
) -> Plot:
    """Plot `curves`, which has the x and y values by legend label, in a Matplotlib `style`."""
    plot, axes = create_plot(caption)
    lines = [axes.plot(x, y, style, markersize=3)[0] for x, y in curves.values()]
    for text in axes.legend(lines, curves, fontsize="small").get_texts():
        text.set_parse_math(False)
    axes.set_xlabel(x_label)
    return plot


def plot_point_cloud(
    caption: str, points: NDArray[np.floating], values: ArrayLike, max_value: float | None = None
) -> tuple[Plot, "Axes"]:
    """Plot `points` (count, 3) along their last axis, coloured by `values`.

    The colours span zero to `max_value`, which defaults to the 99th percentile.
    """
    plot, axes = create_plot(caption)
    visible_indices = _find_visible_points(points)
    x, y, _ = points[visible_indices].T
    marker_area = np.clip(_TOTAL_MARKER_AREA / len(visible_indices), *_MARKER_AREA_RANGE)
    max_value = max_value or float(np.quantile(np.asarray(values), 0.99)) or 1.0
    colours = np.take(values, visible_indices)
    markers = axes.scatter(x, y, marker_area, colours, vmin=0, vmax=max_value, linewidths=0)
    plot.figure.colorbar(markers)
    return plot, axes


def _find_visible_points(points: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the index of the nearest point in each cell of a grid, from far to near."""
    near_to_far = np.argsort(-points[:, 2])
    extent = np.ptp(points[:, :2], axis=0).max() or 1
    cells = (points[near_to_far, :2] * _POINT_GRID_SIZE / extent).round()
    _, first_indices = np.unique(cells @ [1, 1j], return_index=True)
    return np.asarray(near_to_far[np.sort(first_indices)][::-1])
