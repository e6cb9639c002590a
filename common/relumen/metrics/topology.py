"""The connected components and loops of a vessel tree, by persistent homology."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from relumen.metrics.persistence import compute_persistence_pairs
from relumen.metrics.vessel_tree import VesselTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Barcode = tuple[NDArray[np.float64], NDArray[np.float64]]


def barcode(tree: VesselTree) -> Barcode:
    """Compute the birth and death radii in mm of connected components (β0) and loops (β1).

    The filtration adds the centreline from its widest vessel to its thinnest. Features that persist
    to the end have a death radius of 0.
    """
    components, loops = compute_persistence_pairs(-tree.radii_mm, tree.edges)
    return (-components).clip(0), (-loops).clip(0)


def compute_betti_numbers(bars: Barcode) -> tuple[int, int]:
    """Count the connected components and the loops that persist to radius 0."""
    return int(np.sum(bars[0][:, 1] == 0)), int(np.sum(bars[1][:, 1] == 0))


def compute_topological_similarity(bars: Barcode, reference: Barcode) -> float:
    """Compute the overlap of bar lengths, paired in descending order.

    The overlap is the sum of the pairs' minima divided by the sum of their maxima. It is averaged
    over components and loops, where either tree has any.
    """
    overlaps = []
    for pair in zip(bars, reference, strict=True):
        if count := max(map(len, pair)):
            lengths = [np.sort(np.pad(b[:, 0] - b[:, 1], (0, count - len(b)))) for b in pair]
            overlaps.append(np.min(lengths, 0).sum() / np.max(lengths, 0).sum())
    return float(np.mean(overlaps)) if overlaps else 1.0


def draw_barcodes(barcodes: Mapping[str, Barcode]) -> "Figure":
    """Plot one column per title, with connected components above loops."""
    from matplotlib.figure import Figure

    figure = Figure((4 * len(barcodes), 5), layout="constrained")
    columns = figure.subplots(2, len(barcodes), sharex=True, sharey="row", squeeze=False).T
    for column, (title, bar_sets) in zip(columns, barcodes.items(), strict=True):
        for axes, bars, name in zip(column, bar_sets, ("Parts", "Loops"), strict=True):
            axes.hlines(range(len(bars)), *bars[np.argsort(bars[:, 1] - bars[:, 0])].T)
            axes.set(ylabel=name)
        column[0].set_title(title, parse_math=False)
        column[1].set_xlabel("Vessel radius, mm")
    return figure
