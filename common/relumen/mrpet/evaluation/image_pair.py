"""Reading two images onto one grid and one intensity scale, for comparison."""

import itertools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from torch import Tensor

from relumen.data.volume import create_volume, has_orientation, reorient_to_ras
from relumen.errors import RelumenError
from relumen.io.dicom.series import find_series
from relumen.io.dicom.stack import ImageStack
from relumen.io.nifti import get_nifti_stem, read_nifti_frames
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.grid import Grid
from relumen.transforms.non_finite import fill_non_finite

logger = logging.getLogger(__name__)

type GridMode = Literal["check", "resample", "ignore"]
_GRID_TOLERANCE_VOXELS = 0.02
_MAX_LABEL = 255
_MIN_EQUAL_LABEL_FRACTION = 0.8
_FIT_SIGMA_VOXELS = 2.0


@dataclass(frozen=True)
class ImagePair:
    """Two finite series (frames, x, y, z) on one grid. A vessel mask is boolean.

    Args:
        image: The series to score.
        reference: The series to score it against.
        region: The voxels to compare: requested, covered by both, and finite in every frame.
        grid: The reference's grid, with the axes in the order that is closest to RAS.
    """

    image: Tensor
    reference: Tensor
    region: Tensor
    grid: Grid


@dataclass(frozen=True)
class IntensityFit:
    """The line `gain * reference + offset` that fits the image.

    `deviation` is the line's RMS distance from the reference / the reference's RMS.
    """

    gain: float
    offset: float
    deviation: float


def read_image_pair(
    image_path: Path, reference_path: Path, mask_path: Path | None, grid_mode: GridMode
) -> ImagePair:
    """Read two images and an optional mask onto the reference's grid."""
    reference = _read_frames(reference_path)
    image = _read_frames(image_path)
    if len(image) != len(reference):
        raise RelumenError(
            f"{image_path}: has {len(image)} frames, but {reference_path} has {len(reference)}"
        )
    reference_frames, region = _align_frames(reference, reference_path, reference, "check")
    image_frames, image_region = _align_frames(image, image_path, reference, grid_mode)
    region &= image_region
    if mask_path:
        region &= _read_region(mask_path, reference, grid_mode)
    if not region.any():
        within = f" within {mask_path}" if mask_path else ""
        raise RelumenError(f"{image_path}: shares no finite voxel with {reference_path}{within}")
    if not reference_frames[:, region].any():
        raise RelumenError(f"{reference_path}: is 0 in all compared voxels")
    if reference_frames.dtype == torch.bool and not image_frames.any():
        image_frames = image_frames.bool()
    return ImagePair(image_frames, reference_frames, region, _get_grid(reorient_to_ras(reference)))


def fit_intensity(pair: ImagePair) -> IntensityFit:
    """Fit the mean frames by least squares, after a blur that hides noise and lost resolution."""
    weights = apply_gaussian_blur(pair.region.float(), _FIT_SIGMA_VOXELS)[pair.region]
    image, reference = (
        apply_gaussian_blur(frames.mean(0) * pair.region, _FIT_SIGMA_VOXELS)[pair.region].double()
        / weights
        for frames in (pair.image, pair.reference)
    )
    mean_square = reference.square().mean()
    variance = reference.var(correction=0)
    if variance > 1e-4 * mean_square:
        gain = ((reference - reference.mean()) * image).mean() / variance
        offset = float(image.mean() - gain * reference.mean())
    else:  # a uniform reference does not separate the gain from the offset
        gain = (reference * image).mean() / mean_square
        offset = 0.0
    deviation = (((gain - 1) * reference + offset).square().mean() / mean_square).sqrt()
    return IntensityFit(float(gain), offset, float(deviation))


def _read_frames(path: Path) -> MetaTensor:
    if get_nifti_stem(path) is not None or not path.exists():
        return read_nifti_frames(path)
    series = find_series(path)
    if len(series) != 1:
        raise RelumenError(
            f"{path}: expected a NIfTI file or one DICOM series, found {len(series)} series"
        )
    stack = ImageStack.from_series(series[0])
    frames = [stack.read_values(frame) for frame in range(len(stack.frames))]
    return create_volume(np.stack(frames), stack.affine)


def _read_region(path: Path, reference: MetaTensor, grid_mode: GridMode) -> Tensor:
    mask = _read_frames(path)
    if len(mask) != 1:
        raise RelumenError(f"{path}: a mask must have one frame, got {len(mask)}")
    values = mask.as_tensor().nan_to_num_(0)
    if (values < 0).any() or not (_is_mask(values) or torch.equal(values, values.round())):
        raise RelumenError(f"{path}: a mask must be binary or have integer labels >= 0")
    values.copy_(values != 0)
    frames, is_covered = _align_frames(mask, path, reference, grid_mode)
    return frames[0].bool() & is_covered


def _is_mask(values: Tensor) -> bool:
    """Return whether `values` are 0 and one positive number, or a map of few integer labels."""
    if not (values == 0).any() or values.min() < 0:
        return False
    labels = values[values != 0]
    if len(labels) == 0 or labels.min() == labels.max():
        return len(labels) > 0
    if len(labels) > values.numel() / 2 or labels.max() > _MAX_LABEL:
        return False
    # Unlike a low-count image, a label map is piecewise constant.
    equal_fraction = (labels[1:] == labels[:-1]).float().mean()
    return bool(equal_fraction > _MIN_EQUAL_LABEL_FRACTION) and torch.equal(labels, labels.round())


def _align_frames(
    volume: MetaTensor, path: Path, reference: MetaTensor, grid_mode: GridMode
) -> tuple[Tensor, Tensor]:
    """Return finite frames on the reference's grid in RAS order, and where they are valid."""
    affine = _get_comparable_affine(volume, path, reference, grid_mode)
    grid = _get_grid(reorient_to_ras(MetaTensor(reference.as_tensor()[0], affine=reference.affine)))
    volume = reorient_to_ras(MetaTensor(volume.as_tensor(), affine=affine))
    frames = volume.as_tensor()
    is_mask = _is_mask(frames.nan_to_num(0))
    if is_mask:  # SPM stores the background of a mask as NaN
        frames = frames.nan_to_num(0)
    is_valid = frames.isfinite().all(0)
    frames, non_finite_count = fill_non_finite(frames, str(path), warn=False)
    if non_finite_count:
        logger.warning("%s: %d non-finite values are not compared", path, non_finite_count)
    if not _is_same_grid(_get_grid(volume), grid):
        if grid_mode != "resample":
            raise RelumenError(
                f"{path}: its grid ({_describe_grid(_get_grid(volume))}) differs from the "
                f"reference's ({_describe_grid(grid)}); give --grid resample to interpolate it, "
                "or --grid ignore if the arrays correspond and an affine is wrong"
            )
        order = 0 if is_mask else 3
        frames = torch.stack(
            [grid.resample(MetaTensor(frame, affine=volume.affine), order) for frame in frames]
        )
        validity = MetaTensor(is_valid.float(), affine=volume.affine)
        is_valid = grid.resample(validity, 0, "grid-constant") > 0
        logger.info("%s: covers %.1f%% of the reference", path, 100 * is_valid.float().mean())
    return frames != 0 if is_mask else frames, is_valid


def _get_comparable_affine(
    volume: MetaTensor, path: Path, reference: MetaTensor, grid_mode: GridMode
) -> Tensor:
    """Return the affine of `volume` in the reference's coordinate system."""
    if grid_mode == "ignore":
        if volume.shape[1:] != reference.shape[1:]:
            raise RelumenError(
                f"{path}: --grid ignore needs the reference's shape "
                f"{tuple(reference.shape[1:])}, got {tuple(volume.shape[1:])}"
            )
        return reference.affine
    if has_orientation(volume) != has_orientation(reference):
        raise RelumenError(
            f"{path}: only one of it and the reference has an orientation in its header; "
            "give --grid ignore if the arrays correspond"
        )
    if not has_orientation(volume) and not _is_same_grid(_get_grid(volume), _get_grid(reference)):
        raise RelumenError(
            f"{path}: its shape or voxel size differs from the reference's, and neither has an "
            "orientation in its header by which to align them"
        )
    return volume.affine


def _get_grid(volume: MetaTensor) -> Grid:
    return Grid(tuple(volume.shape[-3:]), volume.affine.numpy())


def _is_same_grid(first: Grid, second: Grid) -> bool:
    """Compare the corners, where a small difference in voxel size or rotation accumulates."""
    corners = np.array(list(itertools.product(*((0, size - 1) for size in first.shape))))
    indices = second.to_voxel_coordinates(affines.apply_affine(first.affine, corners))
    distance_voxels = np.abs(indices - corners).max()
    return first.shape == second.shape and bool(distance_voxels <= _GRID_TOLERANCE_VOXELS)


def _describe_grid(grid: Grid) -> str:
    shape = "x".join(map(str, grid.shape))
    spacing = "x".join(f"{size:.5g}" for size in affines.voxel_sizes(grid.affine))
    origin = ", ".join(f"{position:.2f}" for position in grid.affine[:3, 3])
    return f"{shape} voxels of {spacing} mm, origin at {origin}"
