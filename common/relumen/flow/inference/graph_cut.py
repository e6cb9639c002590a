"""Integer phase unwrapping on a graph, by minimum cuts (Bioucas-Dias and Valadão's PUMA)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from relumen.data.types import Array

CAPACITY_SCALE = 64  # `maximum_flow` takes integer capacities
MAX_MOVE_COUNT = 3  # in each direction


def minimise_wrap_energy(
    values: Array,
    edges: NDArray[np.intp],
    edge_weights: Array,
    compute_node_cost: Callable[[Array], Array],
) -> Array:
    """Add multiples of 2 to `values` to minimise Σ weight (x_i - x_j)² + Σ node cost.

    Args:
        values: Velocity / venc at each node.
        edges: Node indices, shaped (2, edge_count).
        edge_weights: One positive weight for each edge.
        compute_node_cost: Maps values to each node's cost, which must be convex.
    """
    for step in (2.0, -2.0):
        for _ in range(MAX_MOVE_COUNT):
            node_costs = compute_node_cost(values + step) - compute_node_cost(values)
            differences = np.sign(step) * (values[edges[0]] - values[edges[1]])
            selected = _find_best_move(node_costs, edges, 4 * edge_weights, differences)
            if not selected.any():
                break
            values = values + step * selected
    return values


def _find_best_move(
    node_costs: Array, edges: NDArray[np.intp], weights: Array, differences: Array
) -> NDArray[np.bool_]:
    """Select nodes, where an edge with only its first selected costs weight (1 + difference)."""
    node_count = len(node_costs)
    clipped = differences.clip(-1, 1)
    excess = weights * (differences - clipped)  # moved to the nodes, so no capacity is negative
    node_costs = node_costs + np.bincount(edges[0], excess, node_count)
    node_costs -= np.bincount(edges[1], excess, node_count)
    if node_costs.min() >= 0:
        return np.zeros(node_count, bool)

    source = node_count
    sink = node_count + 1
    nodes = np.arange(node_count)
    sources = np.concatenate([edges[0], edges[1], np.where(node_costs < 0, source, nodes)])
    targets = np.concatenate([edges[1], edges[0], np.where(node_costs < 0, nodes, sink)])
    costs = np.concatenate([weights * (1 + clipped), weights * (1 - clipped), np.abs(node_costs)])
    capacities = sparse.csr_array(
        (np.rint(CAPACITY_SCALE * costs).astype(np.int32), (sources, targets)),
        shape=(sink + 1,) * 2,
    )
    residual = capacities - csgraph.maximum_flow(capacities, source, sink).flow
    reachable = csgraph.breadth_first_order(residual > 0, source, return_predecessors=False)
    selected = np.zeros(sink + 1, bool)
    selected[reachable] = True
    return selected[:node_count]
