"""A volume is a 3D `MetaTensor` whose affine maps voxel indices to RAS millimetres."""

import math

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines, orientations
from numpy.typing import NDArray
from torch import Tensor

from relumen.errors import RelumenError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
_RAS = orientations.axcodes2ornt("RAS")
_FORM_CODES = ("qform_code", "sform_code")  # as MONAI's `LoadImage` names them in `meta`


def create_volume(voxels: NDArray[np.generic], affine: NDArray[np.floating]) -> MetaTensor:
    """Create a float32 volume from voxels and their affine to RAS millimetres."""
    data = torch.from_numpy(np.ascontiguousarray(voxels, dtype=np.float32))
    return MetaTensor(data, affine=torch.as_tensor(affine, dtype=torch.float64))


def has_orientation(volume: MetaTensor) -> bool:
    """Return whether the affine's axes are anatomical. Otherwise only its voxel size is known."""
    return any(volume.meta.get(key, 1) for key in _FORM_CODES)


def mark_orientation(volume: MetaTensor, is_known: bool) -> MetaTensor:
    """Make `has_orientation` false for `volume` unless `is_known`, and return `volume`."""
    if not is_known:
        volume.meta.update(dict.fromkeys(_FORM_CODES, 0))
    return volume


def to_volume(image: Tensor | NDArray[np.generic]) -> MetaTensor:
    """Convert an (x, y, z) or (1, x, y, z) image to a volume, by default of 1 mm in RAS."""
    if not isinstance(image, Tensor | np.ndarray):
        raise RelumenError(f"expected a tensor or an array, but got a {type(image).__name__}")
    if image.ndim < 3 or math.prod(image.shape[:-3]) != 1:
        raise RelumenError(f"expected one 3D volume, but got the shape {tuple(image.shape)}")
    affine = image.affine.cpu().numpy() if isinstance(image, MetaTensor) else np.eye(4)
    voxels = image.detach().cpu().float().numpy() if isinstance(image, Tensor) else image
    return create_volume(voxels.reshape(image.shape[-3:]), affine)


def compute_bounding_box(mask: NDArray[np.bool_], margin: int = 0) -> tuple[slice, ...]:
    """Compute the bounding box of a non-empty 3D mask, extended by `margin` voxels."""
    occupied_indices = [
        np.flatnonzero(mask.any(other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))
    ]
    return tuple(
        slice(max(0, indices[0] - margin), indices[-1] + 1 + margin) for indices in occupied_indices
    )


def get_spacing_mm(volume: MetaTensor) -> tuple[float, ...]:
    """Return the voxel size along each axis."""
    return tuple(affines.voxel_sizes(volume.affine.numpy()).tolist())


def get_axis_directions(affine: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the unit vectors of the array's axes, as columns."""
    return np.asarray(affine[:3, :3] / affines.voxel_sizes(affine))


def is_same_grid(first: MetaTensor, second: MetaTensor) -> bool:
    """Return whether two volumes have equal shapes, and affines within 0.01."""
    return first.shape == second.shape and torch.allclose(first.affine, second.affine, atol=1e-2)


def reorient_to_ras(volume: MetaTensor) -> MetaTensor:
    """Flip and permute the axes to the orientation that is closest to RAS."""
    return _reorient(volume, _RAS)


def reorient_like(volume: MetaTensor, other: MetaTensor) -> MetaTensor:
    """Flip and permute the axes to the orientation of `other`."""
    return _reorient(volume, orientations.io_orientation(other.affine.numpy()))


def _reorient(volume: MetaTensor, target: NDArray[np.floating]) -> MetaTensor:
    affine = volume.affine.numpy()
    spatial_transform = orientations.ornt_transform(orientations.io_orientation(affine), target)
    leading_axis_count = volume.ndim - 3
    leading_identity = np.c_[np.arange(leading_axis_count), np.ones(leading_axis_count)]
    full_transform = np.vstack(
        [leading_identity, np.add(spatial_transform, [leading_axis_count, 0])]
    )
    return create_volume(
        orientations.apply_orientation(volume.numpy(), full_transform),
        affine @ orientations.inv_ornt_aff(spatial_transform, volume.shape[-3:]),
    )
