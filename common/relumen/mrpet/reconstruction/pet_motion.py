"""Rigid motion correction of PET frames."""

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from torch import Tensor

from relumen.transforms.registration import estimate_rigid_motion, undo_motion

_HEAD_RADIUS_MM = 70.0


def correct_motion(
    frames: MetaTensor, smoothed_frames: MetaTensor, mra: MetaTensor | None
) -> tuple[MetaTensor, float]:
    """Align `frames` to the brightest one, or to `mra` if given, resampling each only once.

    Args:
        frames: (frames, x, y, z).
        smoothed_frames: The smoothed copies from which the motion is estimated.
        mra: The angiogram, in the same coordinate system.

    Returns:
        The aligned frames on their input grid, and the head surface's maximum displacement in mm.
    """

    def to_meta_tensor(voxels: Tensor) -> MetaTensor:
        return MetaTensor(voxels, affine=frames.affine)

    volumes = [to_meta_tensor(frame) for frame in smoothed_frames.as_tensor()]
    brightest = max(volumes, key=lambda volume: volume.sum().item())
    motions = [
        estimate_rigid_motion(volume, brightest)
        if volume is not brightest and volume.any()
        else np.eye(4)
        for volume in volumes
    ]
    if mra is not None:
        total = torch.stack(
            [volume.as_tensor() for volume in map(undo_motion, volumes, motions)]
        ).sum(0)
        # The PET is the fixed image, so that the few, large voxels are the ones sampled.
        to_pet = np.linalg.inv(estimate_rigid_motion(mra, to_meta_tensor(total)))
        motions = [motion @ to_pet for motion in motions]
    centre = affines.apply_affine(frames.affine.numpy(), np.array(frames.shape[1:]) / 2)
    surface_points = centre + _HEAD_RADIUS_MM * np.vstack([np.eye(3), -np.eye(3)])
    max_displacement_mm = max(
        np.linalg.norm(affines.apply_affine(motion, surface_points) - surface_points, axis=1).max()
        for motion in motions
    )
    aligned = map(undo_motion, map(to_meta_tensor, frames.as_tensor()), motions)
    return to_meta_tensor(torch.stack([volume.as_tensor() for volume in aligned])), float(
        max_displacement_mm
    )
