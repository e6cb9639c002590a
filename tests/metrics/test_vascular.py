import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

from relumen.metrics.topology import barcode, compute_betti_numbers, draw_barcodes
from relumen.metrics.vascular import VascularMetric
from relumen.metrics.vessel_mask import segment_vessels
from relumen.metrics.vessel_tree import VesselTree

GRID = np.moveaxis(np.indices((64, 60, 32)), 0, -1).astype(float)


def create_tube(start, end, radius):
    axis = np.subtract(end, start)
    alpha = ((GRID - start) @ axis / (axis @ axis)).clip(0, 1)
    return np.linalg.norm(GRID - start - alpha[..., None] * axis, axis=-1) <= radius


def create_ring(x, y, z=15.3):
    return np.hypot(np.hypot(GRID[..., 0] - x, GRID[..., 1] - y) - 11, GRID[..., 2] - z) <= 2.2


def remove_sphere(mask, centre):
    return mask & (np.linalg.norm(GRID - centre, axis=-1) > 4.5)


TREE = (
    create_ring(20, 30)
    | create_tube((31, 30, 15), (52, 30, 16), 3)
    | create_tube((52, 30, 16), (60, 50, 24), 1.6)
    | create_tube((52, 30, 16), (59, 8, 7), 1.6)
)


def simulate_angiogram(mask, blur=0.5):
    noise = np.random.default_rng(0).normal(0, 2, mask.shape)
    return (ndimage.gaussian_filter(100.0 * mask, blur) + 40 + GRID[..., 0] / 4 + noise).astype(
        "f4"
    )


def compute_metrics(image, reference):
    metric = VascularMetric((0.6, 0.6, 0.6))
    metric(*(torch.from_numpy(volume)[None, None] for volume in (image, reference)))
    return metric.aggregate()


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (create_tube((5, 5, 5), (50, 40, 20), 3), (1, 0)),
        (TREE, (1, 1)),
        (create_ring(20, 30) | create_ring(42, 30), (1, 2)),
        (
            create_ring(20, 30, 8)
            | create_ring(24, 30, 24)
            | create_tube((58, 5, 5), (58, 50, 5), 2),
            (3, 2),
        ),
        (np.pad(np.ones((2, 2, 2), bool), 2), (1, 0)),
        (np.zeros((4, 4, 4), bool), (0, 0)),
    ],
)
def test_betti_numbers_of_known_shapes_are_exact(mask, expected):
    assert compute_betti_numbers(barcode(VesselTree(mask))) == expected


@given(st.integers(0, 1000))
def test_betti_numbers_of_random_masks_match_euler_number(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(24, 24, 24)), 1.2)
    mask = ndimage.binary_fill_holes(field > np.quantile(field, 0.85))
    component_count, loop_count = compute_betti_numbers(barcode(VesselTree(mask)))
    assert component_count == ndimage.label(mask, np.ones((3, 3, 3)))[1]
    assert component_count - loop_count == euler_number(mask, connectivity=3)


def test_tubes_are_segmented_and_a_bright_sheet_is_not():
    sheet = GRID[..., 2] == 1
    predicted_mask = segment_vessels(
        simulate_angiogram(TREE | np.roll(sheet, 28, 2)), (0.6, 0.6, 0.6), 25
    )
    assert 2 * (predicted_mask & TREE).sum() / (predicted_mask.sum() + TREE.sum()) > 0.9


@pytest.mark.parametrize("render", [simulate_angiogram, np.asarray])
def test_each_defect_degrades_its_metric(render):
    identical, broken_branch, broken_loop, extra_branch, missing_branch = (
        compute_metrics(render(mask), render(TREE))
        for mask in (
            TREE,
            remove_sphere(TREE, (42, 30, 16)),
            remove_sphere(TREE, (9, 30, 15)),
            TREE | create_tube((20, 41, 15), (30, 56, 26), 1.6),
            TREE & ((GRID[..., 0] < 40) | (GRID[..., 1] < 35)),
        )
    )
    for name in (
        "branch_completeness",
        "branch_recall",
        "branch_precision",
        "cldice",
        "topological_similarity",
    ):
        assert identical[name] == 1
    assert (
        identical["breaks"],
        broken_branch["breaks"],
        broken_branch["betti_0"],
        missing_branch["breaks"],
    ) == (0, 1, 2, 0)
    assert (identical["betti_1"], broken_loop["betti_1"]) == (1, 0)
    assert broken_loop["topological_similarity"] < 0.6
    assert extra_branch["branch_precision"] < 0.9
    assert extra_branch["branch_recall"] == 1 < extra_branch["branch_completeness"]
    assert missing_branch["branch_recall"] == 0.75
    assert missing_branch["branch_precision"] == 1 > missing_branch["cldice"]


def test_blur_lowers_sharpness_and_metrics_are_scale_invariant():
    blurred = compute_metrics(simulate_angiogram(TREE, 1.0), simulate_angiogram(TREE))
    assert 0.3 < blurred["sharpness"] < 0.7
    assert compute_metrics(
        simulate_angiogram(TREE, 1.0) / 1024, simulate_angiogram(TREE) / 1024
    ) == pytest.approx(blurred)


def test_the_plot_has_a_line_for_each_bar():
    bars = barcode(VesselTree(TREE))
    line_counts = [
        len(axes.collections[0].get_segments()) for axes in draw_barcodes({"a": bars}).axes
    ]
    assert line_counts == [len(bars[0]), 1]
