"""Separation of vessels that touch, and so share one connected lumen."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from relumen.data.types import Array
from relumen.flow.haemodynamics.lumen_graph import (
    Indices,
    LumenGraph,
    find_group_maxima,
    label_components,
)

_MIN_ALIGNMENT = -0.5  # the cosine between the velocities of adjacent voxels in one vessel
_MIN_SADDLE_SPEED_RATIO = 0.6
_MIN_SADDLE_DEPTH_RATIO = 0.9


def separate_vessels(graph: LumenGraph, indices: Indices, edges: Indices) -> Indices:
    """Label the voxels `indices`, joined by `edges`, so that touching vessels differ.

    Two regions are separate if both hold at their interface: the speed falls or the flow
    reverses, and the lumen narrows or the mask's label changes. A stenosis meets only the second
    condition, and a recirculation zone only the first.
    """
    speeds = graph.speeds[indices]
    directions = (graph.vectors[indices] / speeds.clip(1e-9)[:, None]).astype(np.float32)
    cosines = sum(column[edges].prod(0) for column in directions.T)
    edge_speeds = speeds[edges].min(0)
    is_aligned = cosines > _MIN_ALIGNMENT
    regions = _find_basins(speeds, edges[:, is_aligned])
    regions = _merge_regions(
        regions, speeds, edges, edge_speeds * is_aligned, _MIN_SADDLE_SPEED_RATIO
    )
    depths = graph.depths_mm[indices]
    edge_depths = depths[edges].min(0) * np.equal(*graph.labels[indices][edges])
    return _merge_regions(regions, depths, edges, edge_depths, _MIN_SADDLE_DEPTH_RATIO)


def _find_basins(values: Array, edges: Indices) -> Indices:
    """Label each node by the local maximum of `values` at which steepest ascent ends."""
    order = np.argsort(values)
    ranks = np.argsort(order)
    highest_ranks = ranks.copy()
    for source, target in (edges, edges[::-1]):
        np.maximum.at(highest_ranks, source, ranks[target])
    return label_components(len(values), np.stack([np.arange(len(values)), order[highest_ranks]]))


def _merge_regions(
    regions: Indices, values: Array, edges: Indices, edge_values: Array, min_ratio: float
) -> Indices:
    """Merge adjacent regions whose saddle is at least `min_ratio` of the lower of their peaks.

    The highest saddles are merged first, so that a minor region cannot bridge two major ones.
    """
    peaks = values[find_group_maxima(regions, values)].tolist()
    is_boundary = np.not_equal(*regions[edges])
    pairs = np.sort(regions[edges[:, is_boundary]], 0)
    saddles = edge_values[is_boundary]
    highest = find_group_maxima(pairs[0] * len(peaks) + pairs[1], saddles)
    highest = highest[np.argsort(-saddles[highest], stable=True)]
    merged = DisjointSet(range(len(peaks)))
    for pair, saddle in zip(pairs.T[highest].tolist(), saddles[highest].tolist(), strict=True):
        lower_peak, higher_peak = sorted(peaks[merged[region]] for region in pair)
        if saddle >= min_ratio * lower_peak and merged.merge(*pair):
            peaks[merged[pair[0]]] = higher_peak
    roots = [merged[region] for region in range(len(peaks))]
    return np.unique(roots, return_inverse=True)[1][regions]


def get_vessel_edges(graph: LumenGraph) -> tuple[Indices, Indices]:
    """Return the graph's edges without those between touching vessels, and each voxel's region."""
    indices = np.arange(len(graph))
    edges = graph.get_edges(indices)
    regions = separate_vessels(graph, indices, edges)
    return edges[:, np.equal(*regions[edges])], regions
