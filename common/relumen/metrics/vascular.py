"""Metrics of how well an angiogram preserves a reference's vessel tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.subsampling import subsample
from relumen.metrics.named import NamedMetric
from relumen.metrics.topology import barcode, compute_betti_numbers, compute_topological_similarity
from relumen.metrics.vessel_mask import segment_vessels
from relumen.metrics.vessel_tree import FULL_CONNECTIVITY, VesselTree

_MIN_MATCHED_FRACTION = 0.8
_MIN_VESSEL_CONTRAST = 0.15  # of the range from the reference's tissue to its brightest vessels
_GAP_MARGIN_VOXELS = 4


class VascularMetric(NamedMetric):
    """Compares angiograms in one intensity unit, or boolean vessel masks.

    Args:
        spacing_mm: The voxel size.
        contrast: The minimum contrast of a vessel; by default, estimated from the reference.
    """

    names = (
        *("sharpness", "branch_completeness", "branch_recall", "branch_precision", "breaks"),
        *("cldice", "topological_similarity", "betti_0", "betti_1"),
    )

    def __init__(
        self, spacing_mm: Sequence[float] = (1, 1, 1), contrast: float | None = None
    ) -> None:
        super().__init__()
        self.spacing_mm = spacing_mm
        self.contrast = contrast

    def extract_tree(self, image: NDArray[Any], contrast: float) -> VesselTree:
        mask = image if image.dtype == bool else segment_vessels(image, self.spacing_mm, contrast)
        return VesselTree(mask, self.spacing_mm)

    def compute_metrics(
        self, image: NDArray[Any], reference: NDArray[Any], **_: Any
    ) -> dict[str, float]:
        contrast = self.contrast or estimate_min_contrast(reference)
        predicted_tree = self.extract_tree(image, contrast)
        reference_tree = self.extract_tree(reference, contrast)
        images = None if image.dtype == bool else (image, reference)
        return compare_trees(predicted_tree, reference_tree, images)


def compare_trees(
    predicted_tree: VesselTree,
    reference_tree: VesselTree,
    images: tuple[NDArray[Any], NDArray[Any]] | None = None,
) -> dict[str, float]:
    """Compute the defined `VascularMetric.names`. `sharpness` needs the trees' two `images`."""
    bars = barcode(predicted_tree)
    metrics = {
        "topological_similarity": compute_topological_similarity(bars, barcode(reference_tree)),
        **dict(zip(("betti_0", "betti_1"), compute_betti_numbers(bars), strict=True)),
    }
    if len(reference_tree.points):
        metrics |= {
            "breaks": count_breaks(reference_tree, predicted_tree.mask),
            "cldice": compute_cldice(predicted_tree, reference_tree),
        }
        if images:
            gradient, reference_gradient = (
                compute_wall_gradient(image, reference_tree) for image in images
            )
            metrics["sharpness"] = gradient / reference_gradient
    is_recalled = match_branches(reference_tree, predicted_tree.mask)
    is_true_positive = match_branches(predicted_tree, reference_tree.mask)
    if len(is_recalled):
        metrics["branch_completeness"] = len(is_true_positive) / len(is_recalled)
        metrics["branch_recall"] = float(is_recalled.mean())
    if len(is_true_positive):
        metrics["branch_precision"] = float(is_true_positive.mean())
    return metrics


def match_branches(tree: VesselTree, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Flag each branch whose centreline mostly lies in `mask` or is adjacent to it."""
    on_branch = tree.branches >= 0
    neighbours = tree.points[on_branch, None] + np.argwhere(FULL_CONNECTIVITY)
    is_matched = np.pad(mask, 1)[*np.moveaxis(neighbours, -1, 0)].any(1)
    branches = tree.branches[on_branch]
    return np.bincount(branches, is_matched) >= _MIN_MATCHED_FRACTION * np.bincount(branches)


def count_breaks(tree: VesselTree, mask: NDArray[np.bool_]) -> int:
    """Count the centreline segments missing from `mask` whose ends it does not connect nearby."""
    gap_labels = tree.label_components(~mask[*tree.points.T])
    break_count = 0
    directed_edges = np.vstack([tree.edges, tree.edges[:, ::-1]])
    leaves_gap = (gap_labels[directed_edges[:, 0]] >= 0) & (gap_labels[directed_edges[:, 1]] < 0)
    inner, outer = directed_edges[leaves_gap].T
    for gap in np.flatnonzero(np.bincount(gap_labels[inner]) > 1):
        endpoints = tree.points[outer[gap_labels[inner] == gap]]
        low = (endpoints.min(0) - _GAP_MARGIN_VOXELS).clip(0)
        high = endpoints.max(0) + _GAP_MARGIN_VOXELS
        labels, _ = ndimage.label(mask[*map(slice, low, high + 1)], FULL_CONNECTIVITY)
        if len(set(labels[*(endpoints - low).T])) > 1:
            break_count += 1
    return break_count


def compute_cldice(predicted_tree: VesselTree, reference_tree: VesselTree) -> float:
    """Compute Shit et al.'s centreline Dice."""
    point_count = max(1, len(predicted_tree.points))
    precision = reference_tree.mask[*predicted_tree.points.T].sum() / point_count
    recall = predicted_tree.mask[*reference_tree.points.T].mean()
    return float(2 * precision * recall / (precision + recall)) if recall else 0.0


def compute_wall_gradient(image: NDArray[np.floating], tree: VesselTree) -> float:
    """Compute the mean intensity drop per millimetre across the surface of the tree's mask."""
    gradients = []
    for axis, spacing_mm in enumerate(tree.spacing_mm):
        mask = np.moveaxis(tree.mask, axis, 0)
        values = np.moveaxis(image, axis, 0)
        is_surface = mask[:-1] != mask[1:]
        differences = values[:-1][is_surface] - values[1:][is_surface]
        outward_signs = 2 * mask[:-1][is_surface] - 1
        gradients.append(differences * outward_signs / spacing_mm)
    return float(np.concatenate(gradients).mean())


def estimate_min_contrast(reference: NDArray[Any]) -> float:
    """Return a fraction of the range from the tissue of `reference` to its brightest vessels."""
    sample = subsample(reference.ravel(), 2_000_000).astype(np.float32)
    vessel_intensity = np.percentile(sample, 99.98)
    signal = sample[sample >= vessel_intensity / 20]
    # A background that is all dark has no tissue intensity.
    tissue_intensity = np.median(signal) if len(signal) > len(sample) / 10 else 0
    return float(_MIN_VESSEL_CONTRAST * (vessel_intensity - tissue_intensity))
