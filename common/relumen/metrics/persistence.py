"""Persistent homology of a graph's clique complex, in dimensions 0 and 1.

This is the standard algorithm (Edelsbrunner, Letscher and Zomorodian, 2002): union-find for
connected components, and reduction of the triangles' boundary matrix modulo 2 for loops. GUDHI
computes the same pairs, but has no wheels for Linux on Arm.
"""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Pairs = NDArray[np.float64]


def compute_persistence_pairs(values: NDArray[np.float64], edges: Indices) -> tuple[Pairs, Pairs]:
    """Compute the persistence pairs of the lower-star filtration by `values`.

    Args:
        values: (vertices,) filtration values. An edge or triangle takes its vertices' maximum.
        edges: (edges, 2) vertex indices, with each undirected edge listed once.

    Returns:
        The (pairs, 2) birth and death values of the connected components, and those of the loops.
        A feature that never dies has a death of infinity. Pairs of zero persistence are omitted.
    """
    vertex_count = len(values)
    order = np.argsort(values, kind="stable")
    # Vertices and edges are renumbered in filtration order, and an edge is (earlier, later).
    edges = np.sort(np.argsort(order)[edges], axis=1)
    edges = edges[np.lexsort(edges.T)]
    # The death index -1 selects the appended infinity.
    vertex_values = np.append(values[order], np.inf)
    component_deaths, is_cycle_edge = _find_component_deaths(vertex_count, edges)
    loop_deaths = _find_loop_deaths(vertex_count, edges, is_cycle_edge)
    components = vertex_values[np.column_stack([np.arange(vertex_count), component_deaths])]
    loops = vertex_values[np.column_stack([edges[:, 1], loop_deaths])[is_cycle_edge]]
    return components[components[:, 0] < components[:, 1]], loops[loops[:, 0] < loops[:, 1]]


def _find_component_deaths(vertex_count: int, edges: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the vertex at which each vertex's component dies, or -1, and the cycle edge mask."""
    parents = list(range(vertex_count))
    deaths = np.full(vertex_count, -1)
    is_cycle_edge = np.zeros(len(edges), bool)

    def find_root(vertex: int) -> int:
        while parents[vertex] != vertex:
            parents[vertex] = parents[parents[vertex]]
            vertex = parents[vertex]
        return vertex

    for index, (earlier, later) in enumerate(zip(*edges.T.tolist(), strict=True)):
        older_root = find_root(earlier)
        younger_root = find_root(later)
        if older_root == younger_root:
            is_cycle_edge[index] = True
            continue
        if older_root > younger_root:
            older_root, younger_root = younger_root, older_root
        parents[younger_root] = older_root
        deaths[younger_root] = later
    return deaths, is_cycle_edge


def _find_loop_deaths(
    vertex_count: int, edges: Indices, is_cycle_edge: NDArray[np.bool_]
) -> Indices:
    """Return the vertex at which each edge's loop dies, or -1."""
    deaths = np.full(len(edges), -1)
    columns_by_pivot: dict[int, set[int]] = {}
    cycle_edges = set(np.flatnonzero(is_cycle_edge).tolist())
    for triangle in _find_triangles(vertex_count, edges).tolist():
        column = cycle_edges.intersection(triangle)  # other edges are never pivots
        while column and (pivot := max(column)) in columns_by_pivot:
            column ^= columns_by_pivot[pivot]
        if column:
            columns_by_pivot[pivot] = column
            deaths[pivot] = edges[triangle[-1], 1]
    return deaths


def _find_triangles(vertex_count: int, edges: Indices) -> Indices:
    """Return the (triangles, 3) edge indices of the 3-cliques, in filtration order."""
    earlier, later = edges.T
    # Two edges with the same later vertex form a triangle if their earlier vertices are adjacent.
    first_indices = np.searchsorted(later, later)
    pair_counts = np.arange(len(edges)) - first_indices
    last_edges = np.repeat(np.arange(len(edges)), pair_counts)
    offsets = np.arange(len(last_edges)) - (np.cumsum(pair_counts) - pair_counts)[last_edges]
    middle_edges = first_indices[last_edges] + offsets
    edge_keys = later * vertex_count + earlier
    closing_keys = earlier[last_edges] * vertex_count + earlier[middle_edges]
    closing_edges = np.searchsorted(edge_keys, closing_keys)
    triangles = np.column_stack([closing_edges, middle_edges, last_edges])
    return np.asarray(triangles[edge_keys[closing_edges] == closing_keys])
