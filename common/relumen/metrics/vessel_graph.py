"""A vessel tree's centreline as nodes and branches, in world coordinates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage

from relumen.metrics.vessel_tree import VesselTree

if TYPE_CHECKING:
    from networkx import MultiGraph  # type: ignore[import-untyped]

Array = NDArray[np.float64]
_SMOOTHING_SIGMA_POINTS = 1.5  # a voxel path is longer than the curve that it samples
_MAX_SPUR_RADII = 2.0  # thinning leaves spurs from a centreline to bumps of the vessel's wall


@dataclass(frozen=True)
class VesselBranch:
    """A polyline (count, 3) from node `source` to node `target`, which are equal for a loop."""

    source: int
    target: int
    points_mm: Array
    radii_mm: Array

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(np.diff(self.points_mm, axis=0), axis=1).sum())


@dataclass(frozen=True)
class VesselGraph:
    """Endpoints and junctions at `node_positions_mm` (count, 3), and the branches between them."""

    node_positions_mm: Array
    node_radii_mm: Array
    branches: list[VesselBranch]


def build_vessel_graph(tree: VesselTree, affine: Array) -> VesselGraph:
    """Trace the branches of `tree`, longest first. `affine` maps its voxels to millimetres."""
    points_mm = affines.apply_affine(affine, tree.points)
    graph = _create_point_graph(tree)
    _merge_chains(graph)
    _prune_spurs(graph, points_mm, tree.radii_mm)
    _merge_chains(graph)
    nodes = sorted(node for node, degree in graph.degree if degree)
    node_indices = {node: index for index, node in enumerate(nodes)}
    branches = [
        VesselBranch(
            node_indices[path[0]],
            node_indices[path[-1]],
            _smooth_polyline(points_mm[path]),
            tree.radii_mm[path],
        )
        for *_, path in graph.edges(data="path")
    ]
    branches.sort(key=lambda branch: -branch.length_mm)
    return VesselGraph(points_mm[nodes], tree.radii_mm[nodes], branches)


def _create_point_graph(tree: VesselTree) -> "MultiGraph":
    """Join adjacent points. Each cluster of junction points is reduced to its most central one.

    The `path` of an edge lists the rows of `tree.points` from one of its nodes to the other.
    """
    import networkx

    is_junction = tree.degrees > 2
    labels = tree.label_components(is_junction)
    nodes = np.arange(len(tree.points))
    for (rows,) in ndimage.value_indices(labels, ignore_value=-1).values() if len(nodes) else ():
        offsets = (tree.points[rows] - tree.points[rows].mean(0)) * tree.spacing_mm
        nodes[rows] = rows[np.linalg.norm(offsets, axis=1).argmin()]
    # A point that touches one cluster twice encloses no loop, so duplicates are removed.
    edges = np.unique(np.sort(nodes[tree.edges], 1), axis=0)
    graph = networkx.MultiGraph()
    graph.add_edges_from((*edge, {"path": edge}) for edge in edges.tolist() if edge[0] != edge[1])
    return graph


def _merge_chains(graph: "MultiGraph") -> None:
    """Replace each node that has exactly two edges, and those edges, by one edge."""
    for node in list(graph):
        paths = [path for *_, path in graph.edges(node, data="path")]
        if len(paths) == graph.degree(node) == 2:
            first, second = (path if path[0] == node else path[::-1] for path in paths)
            graph.remove_node(node)
            graph.add_edge(first[-1], second[-1], path=first[::-1] + second[1:])


def _prune_spurs(graph: "MultiGraph", points_mm: Array, radii_mm: Array) -> None:
    """Remove each terminal branch that ends near the wall of the vessel that it leaves."""
    for junction in [node for node, degree in graph.degree if degree > 2]:
        distances_mm = {
            node: float(np.linalg.norm(points_mm[node] - points_mm[junction]))
            for node in graph[junction]
            if graph.degree(node) == 1
        }
        # The longer of two spurs at a vessel's end continues that vessel.
        for node in sorted(distances_mm, key=distances_mm.__getitem__):
            is_spur = distances_mm[node] <= _MAX_SPUR_RADII * radii_mm[junction]
            if is_spur and graph.degree(junction) > 2:
                graph.remove_node(node)


def _smooth_polyline(points_mm: Array) -> Array:
    """Smooth (count, 3) points. Odd reflection at the ends leaves the endpoints unchanged."""
    margin = round(4 * _SMOOTHING_SIGMA_POINTS)
    padded = np.pad(points_mm, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    smoothed = ndimage.gaussian_filter1d(padded, _SMOOTHING_SIGMA_POINTS, 0, radius=margin)
    return np.vstack([points_mm[:1], smoothed[margin + 1 : -margin - 1], points_mm[-1:]])
