import numpy as np
import pytest
from scipy import ndimage

from relumen.metrics.persistence import compute_persistence_pairs
from relumen.metrics.topology import barcode
from relumen.metrics.vessel_tree import VesselTree

gudhi = pytest.importorskip("gudhi", reason="GUDHI has no wheels for Linux on Arm")


def compute_gudhi_pairs(values, edges):
    clique_complex = gudhi.SimplexTree()
    if len(values):
        clique_complex.insert_batch(np.arange(len(values))[None], values)
        clique_complex.insert_batch(edges.T, values[edges].max(1))
    clique_complex.expansion(2)
    clique_complex.compute_persistence(persistence_dim_max=clique_complex.dimension() < 2)
    return [clique_complex.persistence_intervals_in_dimension(d).reshape(-1, 2) for d in (0, 1)]


def assert_equal_pairs(actual, expected):
    for actual_pairs, expected_pairs in zip(actual, expected, strict=True):
        assert actual_pairs.shape == expected_pairs.shape
        assert sorted(actual_pairs.tolist()) == sorted(expected_pairs.tolist())


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("vertex_count", [0, 1, 2, 5, 30])
def test_random_graph_pairs_match_gudhi(vertex_count, has_ties):
    rng = np.random.default_rng(vertex_count)
    for edge_probability in np.linspace(0, 1, 40) ** 2:
        values = rng.uniform(0, 4, vertex_count)
        values = values.round() if has_ties else values
        is_adjacent = np.triu(rng.random((vertex_count,) * 2) < edge_probability, 1)
        edges = rng.permutation(np.argwhere(is_adjacent))
        assert_equal_pairs(
            compute_persistence_pairs(values, edges), compute_gudhi_pairs(values, edges)
        )


@pytest.mark.parametrize("threshold", [0.0, 0.03])
def test_skeleton_barcode_matches_gudhi(threshold):
    noise = np.random.default_rng(0).normal(size=(48, 44, 40))
    tree = VesselTree(ndimage.gaussian_filter(noise, 1.5) > threshold, (0.5, 0.6, 0.9))
    expected = [(-pairs).clip(0) for pairs in compute_gudhi_pairs(-tree.radii_mm, tree.edges)]
    assert min(map(len, expected)) > 10
    assert_equal_pairs(barcode(tree), expected)
