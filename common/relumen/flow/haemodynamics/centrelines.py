"""Centrelines by wavefront propagation.

The lumen is divided into bands of geodesic distance from a seed. Each component of a band is
a node at its centroid, and a chain of nodes between two branch points is a segment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage, sparse, spatial
from scipy.sparse import csgraph

from relumen.data.types import Array
from relumen.flow.haemodynamics.lumen_graph import (
    Indices,
    LumenGraph,
    compute_group_means,
    find_group_maxima,
    label_components,
)

_BAND_VOXELS = 2.0
_MIN_BRANCH_RADII = 2.0  # a branch must be this many of its parent's radii long, plus a margin
_MIN_BRANCH_MARGIN_VOXELS = 3.0
_MIN_LOOP_BRANCH_LENGTHS = 3.0
_MIN_CROSSING_COSINE = 0.5
Adjacency = list[set[int]]


@dataclass(frozen=True)
class Endpoint:
    """One end of a segment. Segments that meet share its `node`."""

    node: int
    point_mm: Array
    radius_mm: float
    is_junction: bool


@dataclass(frozen=True)
class Segment:
    """An unbranched length of the lumen.

    Args:
        points_mm: Its centreline in RAS, as (count, 3).
        indices: Its voxels, as sorted rows of the lumen graph.
        ends: The ends at the first and the last point.
        radius_mm: The median distance from the centreline to the wall.
        label: Its value in the labelled mask, or 0.
    """

    points_mm: Array
    indices: Indices
    ends: tuple[Endpoint, Endpoint]
    radius_mm: float
    label: int

    @property
    def positions_mm(self) -> Array:
        """The arc length at each point."""
        return compute_arc_lengths(self.points_mm)

    @property
    def length_mm(self) -> float:
        return float(self.positions_mm[-1])

    def interpolate_points(self, positions_mm: Array) -> Array:
        """Return the centreline's points at these arc lengths."""
        columns = [np.interp(positions_mm, self.positions_mm, axis) for axis in self.points_mm.T]
        return np.stack(columns, -1)

    def compute_tangents(self, positions_mm: Array) -> Array:
        """Return the centreline's direction at these arc lengths, over one diameter."""
        chords = self.interpolate_points(positions_mm + self.radius_mm)
        chords -= self.interpolate_points(positions_mm - self.radius_mm)
        return np.asarray(chords / np.linalg.norm(chords, axis=-1, keepdims=True).clip(1e-9))

    def project_points(self, points_mm: Array) -> Array:
        """Return the arc length at which each of `points_mm` projects onto the centreline."""
        nearest = spatial.cKDTree(self.points_mm).query(points_mm)[1]
        tangents = self.compute_tangents(self.positions_mm)
        offsets = ((points_mm - self.points_mm[nearest]) * tangents[nearest]).sum(1)
        return np.asarray(self.positions_mm[nearest] + offsets)


def compute_arc_lengths(points: Array) -> Array:
    """Return the cumulative length at each of the (count, 3) `points`."""
    return np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())


def trace_segments(graph: LumenGraph, edges: Indices) -> list[Segment]:
    """Divide the lumen, whose voxels are joined by `edges`, into unbranched segments."""
    band_mm = _BAND_VOXELS * graph.voxel_size_mm
    bands = _compute_geodesic_distances(graph, edges) // band_mm
    nodes = label_components(len(graph), edges[:, np.equal(*bands[edges])])
    centroids = compute_group_means(nodes, graph.points_mm)
    deepest = find_group_maxima(nodes, graph.depths_mm)
    radii = graph.depths_mm[deepest]
    min_lengths = _MIN_BRANCH_RADII * radii + _MIN_BRANCH_MARGIN_VOXELS * graph.voxel_size_mm
    adjacency = _link_nodes(nodes[edges], centroids, _MIN_LOOP_BRANCH_LENGTHS * min_lengths)
    nodes = _prune_spurs(adjacency, centroids, min_lengths, np.bincount(nodes))[nodes]
    node_voxels = np.split(np.argsort(nodes), np.bincount(nodes, minlength=len(radii)).cumsum())
    labels = graph.labels[deepest]

    def create_endpoint(node: int) -> Endpoint:
        return Endpoint(node, centroids[node], float(radii[node]), len(adjacency[node]) > 1)

    segments = []
    for branch in _list_chains(adjacency):
        for chain in _split_by_label(branch, labels):
            radius_mm = float(np.median(radii[chain]))
            segment = Segment(
                _smooth_curve(centroids[chain], max(1, radius_mm / band_mm / 2)),
                np.unique(np.concatenate([node_voxels[node] for node in chain])),
                (create_endpoint(chain[0]), create_endpoint(chain[-1])),
                radius_mm,
                int(labels[chain[len(chain) // 2]]),
            )
            segments.append(segment)
    return segments


def _compute_geodesic_distances(graph: LumenGraph, edges: Indices) -> Array:
    """Return the distance from one end of each connected component.

    That is its largest opening in the border of the field of view, or else its farthest voxel.
    """
    lengths = np.sqrt(sum(np.subtract(*axis[edges]) ** 2 for axis in graph.points_mm.T))
    adjacency = sparse.csr_array((lengths, tuple(edges)), (len(graph),) * 2)

    def compute_distances(seeds: Indices) -> Array:
        return np.asarray(csgraph.dijkstra(adjacency, False, seeds, min_only=True))

    components = label_components(len(graph), edges)
    normal_speeds = (np.abs(graph.vectors @ graph.to_ras) * (graph.border_distances == 0)).max(1)
    is_open = normal_speeds > _MIN_CROSSING_COSINE * graph.speeds
    openings = label_components(len(graph), edges[:, is_open[edges].all(0)])
    fluxes = np.bincount(openings, normal_speeds * is_open)[openings]
    seeds = find_group_maxima(components, fluxes)
    is_closed = ~is_open[seeds]
    if is_closed.any():
        farthest = find_group_maxima(components, compute_distances(seeds[is_closed]))
        seeds[is_closed] = farthest[is_closed]
    return compute_distances(np.flatnonzero(np.isin(openings, openings[seeds])))


def _link_nodes(node_pairs: Indices, centroids: Array, min_loop_lengths: Array) -> Adjacency:
    """Link the nodes by their largest interfaces into trees, and then close the long loops."""
    node_pairs = np.sort(node_pairs[:, np.not_equal(*node_pairs)], 0)
    shape = (len(centroids),) * 2
    areas = sparse.csr_array((np.ones(node_pairs.shape[1]), tuple(node_pairs)), shape)
    adjacency: Adjacency = [set() for _ in centroids]
    tree = csgraph.minimum_spanning_tree(-areas)
    for is_tree, links in ((True, tree), (False, areas)):
        for first, second in np.transpose(links.nonzero()).tolist():
            limit = float(min_loop_lengths[[first, second]].max())
            if is_tree or not _is_within_distance(adjacency, centroids, first, second, limit):
                adjacency[first].add(second)
                adjacency[second].add(first)
    return adjacency


def _is_within_distance(
    adjacency: Adjacency, centroids: Array, source: int, target: int, limit: float
) -> bool:
    queue = [(source, 0.0)]
    visited = {source}
    for node, distance in queue:
        if target in adjacency[node]:
            return True
        for neighbour in adjacency[node] - visited:
            visited.add(neighbour)
            total = distance + float(np.linalg.norm(centroids[neighbour] - centroids[node]))
            if total < limit:
                queue.append((neighbour, total))
    return False


def _prune_spurs(
    adjacency: Adjacency, centroids: Array, min_lengths: Array, voxel_counts: Indices
) -> Indices:
    """Remove short terminal branches in place, and return the node that takes each one's voxels."""
    assigned_nodes = np.arange(len(adjacency))
    while True:
        chains = [
            chain[::-1] if len(adjacency[chain[0]]) == 1 else chain
            for chain in _list_chains(adjacency)
        ]
        spurs = [
            chain
            for chain in chains
            if len(adjacency[chain[0]]) > 2
            and len(adjacency[chain[-1]]) == 1
            and compute_arc_lengths(centroids[chain])[-1] < min_lengths[chain[0]]
        ]
        if not spurs:
            return assigned_nodes
        parents = np.arange(len(adjacency))
        for junction, *spur in sorted(spurs, key=lambda chain: voxel_counts[chain[1:]].sum()):
            if len(adjacency[junction]) > 2:  # the largest branch of a forked end remains
                adjacency[junction].remove(spur[0])
                parents[spur] = junction
                for node in spur:
                    adjacency[node].clear()
        assigned_nodes = parents[assigned_nodes]


def _list_chains(adjacency: Adjacency) -> Iterator[list[int]]:
    """Yield each path between nodes that do not have two neighbours, and then each ring."""
    visited: set[tuple[int, int]] = set()
    for start in sorted(range(len(adjacency)), key=lambda node: len(adjacency[node]) == 2):
        for neighbour in sorted(adjacency[start]):
            if (start, neighbour) in visited:
                continue
            chain = [start, neighbour]
            while len(adjacency[chain[-1]]) == 2 and chain[-1] != start:
                chain += adjacency[chain[-1]] - {chain[-2]}
            visited.update(pairwise(chain), pairwise(chain[::-1]))
            yield chain


def _split_by_label(chain: list[int], labels: Indices) -> list[list[int]]:
    changes = np.flatnonzero(np.diff(labels[chain[:-1]])) + 1
    return [chain[start : stop + 1] for start, stop in pairwise([0, *changes, len(chain) - 1])]


def _smooth_curve(points: Array, sigma: float) -> Array:
    """Smooth a curve with a Gaussian of `sigma` points, keeping its ends fixed."""
    margin = int(4 * sigma) + 1
    padded = np.pad(points, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    return np.asarray(ndimage.gaussian_filter1d(padded, sigma, axis=0)[margin:-margin])
