"""`relumen compare`: the image, vessel and topology metrics of any two images."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from nibabel import affines
from torch import Tensor

from relumen.data.volume import create_volume
from relumen.errors import RelumenError, prefix_errors
from relumen.io.table_writer import write_csv
from relumen.metrics.similarity import mse, psnr_db, ssim
from relumen.metrics.topology import barcode, compute_betti_numbers
from relumen.metrics.vascular import VascularMetric, compare_trees
from relumen.metrics.vessel_tree import VesselTree
from relumen.mrpet.evaluation.image_pair import GridMode, ImagePair, fit_intensity, read_image_pair
from relumen.mrpet.inference.vessel_segmenter import VesselSegmenter

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
type IntensityMode = Literal["check", "match", "keep"]
type Metrics = dict[str, float]
_MAX_SCALE_DEVIATION = 0.2
_METRIC_NAMES = (
    *("region_fraction", "intensity_gain", "intensity_offset", "mse", "nrmse", "psnr_db", "ssim"),
    *("dice", *VascularMetric.names, "reference_betti_0", "reference_betti_1"),
)


def compare_files(
    image_path: Path,
    reference_path: Path,
    output_path: Path | None = None,
    mask_path: Path | None = None,
    grid: GridMode = "check",
    intensity: IntensityMode = "check",
    vessels: bool = True,
) -> list[Metrics]:
    """Print and return the metrics of each frame. A metric that is undefined is omitted.

    Args:
        image_path: A NIfTI file or DICOM series: an image, or a vessel mask.
        reference_path: The image or vessel mask to compare it with.
        output_path: A CSV file to write, which must not exist.
        mask_path: Restricts the comparison to the voxels where this image is not 0.
        grid: If the grids differ: raise (`check`), `resample` the image, or `ignore` its affine.
        intensity: If the scales differ: raise (`check`), `match` the reference's, or `keep` them.
        vessels: Whether to compute the vessel and topology metrics.
    """
    inputs = {
        "image": str(image_path),
        "reference": str(reference_path),
        "mask": str(mask_path or ""),
    }
    if output_path:
        _validate_output_path(output_path)
    pair = read_image_pair(image_path, reference_path, mask_path, grid)
    for path, frames in ((image_path, pair.image), (reference_path, pair.reference)):
        if frames.dtype == torch.bool:
            logger.info("%s: is binary or a label map, and is treated as a vessel mask", path)
    with prefix_errors(image_path):
        rows = compare_images(pair, intensity, vessels)
    _print_metrics(rows)
    if output_path:
        description: dict[str, str | float] = {"format_version": FORMAT_VERSION, **inputs}
        description |= {"grid": grid, "intensity": intensity}
        empty_cells = dict.fromkeys(_METRIC_NAMES, "")
        write_csv(
            output_path,
            [
                {**description, "frame": index, **empty_cells, **row}
                for index, row in enumerate(rows)
            ],
        )
    return rows


def compare_images(pair: ImagePair, intensity: IntensityMode, vessels: bool) -> list[Metrics]:
    """Return the metrics of each frame of `pair`. See `compare_files` for the options."""
    rows = [{"region_fraction": pair.region.double().mean().item()} for _ in pair.reference]
    if torch.bool not in (pair.image.dtype, pair.reference.dtype):
        pair, fit_metrics = _apply_intensity_mode(pair, intensity)
        for row, metrics in zip(rows, _compute_image_metrics(pair), strict=True):
            row |= fit_metrics | metrics
    elif not vessels:
        raise RelumenError("a vessel mask has no image metrics; omit --no-vessels")
    if vessels:
        for row, metrics in zip(rows, _compute_vessel_metrics(pair), strict=True):
            row |= metrics
    return rows


def _apply_intensity_mode(pair: ImagePair, mode: IntensityMode) -> tuple[ImagePair, Metrics]:
    fit = fit_intensity(pair)
    relation = f"its intensity is about {fit.gain:.3g} x the reference's {fit.offset:+.3g}"
    if mode == "check" and fit.deviation > _MAX_SCALE_DEVIATION:
        raise RelumenError(
            f"{relation}, so their units differ or they are not aligned; give --intensity match "
            "to rescale it, or --intensity keep to score it as it is"
        )
    if mode == "match":
        values = pair.image[:, pair.region]
        if not fit.gain > 0 or values.min() == values.max():
            raise RelumenError(f"{relation}, and --intensity match needs a gain > 0")
        pair = replace(pair, image=(pair.image - fit.offset) / fit.gain)
    return pair, {"intensity_gain": fit.gain, "intensity_offset": fit.offset}


def _compute_image_metrics(pair: ImagePair) -> list[Metrics]:
    values = pair.reference[:, pair.region]
    peak = values.max().clamp_min(0).item() - values.min().clamp_max(0).item()
    rows = []
    for image, reference in zip(pair.image, pair.reference, strict=True):
        error = mse(image, reference, pair.region)
        metrics = {
            "mse": error,
            "psnr_db": psnr_db(image, reference, pair.region, peak),
            "ssim": ssim(image, reference, pair.region, peak),
        }
        if mean_square := reference[pair.region].double().square().mean().item():
            metrics["nrmse"] = math.sqrt(error / mean_square)
        rows.append(metrics)
    return rows


def _compute_vessel_metrics(pair: ImagePair) -> list[Metrics]:
    """Segment both images with the reference's parameters, and compare their trees."""
    spacing_mm = affines.voxel_sizes(pair.grid.affine).tolist()
    angiograms = [frames for frames in (pair.reference, pair.image) if frames.dtype != torch.bool]
    segmenter = None
    if angiograms:
        temporal_maximum = create_volume(angiograms[0].amax(0).numpy(), pair.grid.affine)
        segmenter = VesselSegmenter.from_angiogram(temporal_maximum)
        if segmenter.scalp_mask is not None:
            logger.info("The scalp is excluded from the vessel segmentation")

    def extract_tree(frame: Tensor) -> VesselTree:
        mask = frame.numpy()
        if segmenter and frame.dtype != torch.bool:
            mask = segmenter.segment(mask)
        return VesselTree(mask & pair.region.numpy(), spacing_mm)

    rows: list[Metrics] = []
    for index, (image, reference) in enumerate(zip(pair.image, pair.reference, strict=True)):
        reference_tree = extract_tree(reference)
        if not reference_tree.mask.any():
            logger.warning("Frame %d of the reference has no vessels, so no vessel metrics", index)
            rows.append({})
            continue
        tree = extract_tree(image)
        images = (image.numpy(), reference.numpy()) if len(angiograms) == 2 else None
        metrics = compare_trees(tree, reference_tree, images)
        overlap = (tree.mask & reference_tree.mask).sum()
        metrics["dice"] = float(2 * overlap / (tree.mask.sum() + reference_tree.mask.sum()))
        betti_numbers = compute_betti_numbers(barcode(reference_tree))
        metrics["reference_betti_0"], metrics["reference_betti_1"] = betti_numbers
        rows.append(metrics)
    return rows


def _validate_output_path(path: Path) -> None:
    """Raise unless `path` is a new CSV file."""
    if path.suffix.lower() != ".csv":
        raise RelumenError(f"{path}: the output must be a .csv file")
    if path.exists():
        raise RelumenError(f"{path}: already exists; delete it, or choose another name")


def _print_metrics(rows: list[Metrics]) -> None:
    width = max(map(len, _METRIC_NAMES))
    if len(rows) > 1:
        print("frame".ljust(width), *(f"{index:>11}" for index in range(len(rows))))
    for name in _METRIC_NAMES:
        if any(name in row for row in rows):
            cells = (f"{row[name]:.5g}" if name in row else "-" for row in rows)
            print(name.ljust(width), *(cell.rjust(11) for cell in cells))
