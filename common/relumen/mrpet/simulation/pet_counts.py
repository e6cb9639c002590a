"""Simulation of PET sinograms from frames of activity."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from relumen.data.sinogram import Scanner, Segment, Sinogram
from relumen.data.volume import get_spacing_mm
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.physics.pet_projector import get_cached_projector
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.registration import undo_motion

_WATER_ATTENUATION_PER_MM = 0.0096
_BACKGROUND_RATIO = 0.35  # scattered and random counts per true count
_HEAD_RADIUS_MM = 70


def create_enclosing_scanner(
    shape: Sequence[int], spacing: Sequence[float], view_count: int
) -> Scanner:
    """Create the smallest scanner for this grid, with one direct and two oblique segments."""
    size = max(shape[:2]) | 1
    ring_count = max(5, shape[2] // 2 + 1)
    plane_count = 2 * ring_count - 1
    segments = (
        Segment(plane_count - 4, -4, -2),
        Segment(plane_count, -1, 1),
        Segment(plane_count - 4, 2, 4),
    )
    voxel_mm = spacing[0]
    radius_mm = 1.3 * size * voxel_mm
    return Scanner(
        ring_count,
        2 * view_count,
        radius_mm,
        2 * spacing[2],
        voxel_mm,
        voxel_mm,
        size,
        view_count,
        segments,
    )


def simulate_pet_acquisition(
    frames: MetaTensor,
    durations_s: Sequence[float],
    true_counts: float,
    rng: Generator,
    view_count: int = 96,
) -> PetAcquisition:
    """Simulate Poisson sinograms with attenuation, normalisation, scatter and randoms.

    Args:
        frames: The activity, (frames, x, y, z). The acquisition has its affine and unit.
        durations_s: The duration of each frame.
        true_counts: The expected number of true counts in all frames.
        rng: The source of the normalisation factors and the noise.
        view_count: The number of projection angles.
    """
    scanner = create_enclosing_scanner(frames.shape[1:], get_spacing_mm(frames), view_count)
    activity = crop_or_pad(frames.as_tensor().relu(), (0, 0, 0), scanner.image_shape)
    projector = get_cached_projector(scanner)
    total = activity.sum(0)
    head_mask = apply_gaussian_blur(1.0 * (total > 0.02 * total.max()), 1.5) > 0.3
    attenuation = torch.exp(
        _WATER_ATTENUATION_PER_MM * scanner.voxel_mm * projector.forward(head_mask.float())
    )
    normalisation = torch.from_numpy(rng.uniform(0.85, 1.15, scanner.shape)).float()
    efficiency = 1 / (attenuation * normalisation)
    trues = torch.stack([projector.forward(frame) for frame in activity]) * efficiency
    trues *= torch.tensor(durations_s).view(-1, 1, 1, 1)
    rate = true_counts / trues.sum().item()
    background = _BACKGROUND_RATIO * rate * _simulate_background(trues)
    counts = rng.poisson((rate * trues + background).numpy()).astype(np.float32)
    return PetAcquisition(
        Sinogram(counts, scanner, None),
        attenuation.numpy(),
        normalisation.numpy(),
        (background / efficiency).numpy(),
        frames.affine.numpy(),
        np.array(durations_s, float),
        1 / rate,
    )


def _simulate_background(trues: Tensor) -> Tensor:
    """Distribute half of the counts by a wide blur (scatter), and half uniformly (randoms)."""
    return (
        apply_gaussian_blur(trues, (2, 3, trues.shape[-1] / 8)) + trues.mean((1, 2, 3), True)
    ) / 2


def simulate_frame_motion(frames: MetaTensor, motion_mm: float, rng: Generator) -> MetaTensor:
    """Shift each frame by up to `motion_mm`, and rotate it by as much at the head's surface."""
    centre = affines.apply_affine(frames.affine.numpy(), np.array(frames.shape[1:]) / 2)
    transformed_frames = []
    for frame in frames.as_tensor():
        rotation_mm, shift = rng.uniform(-1, 1, (2, 3)) * motion_mm / np.sqrt(3)
        matrix = Rotation.from_rotvec(rotation_mm / _HEAD_RADIUS_MM).as_matrix()
        motion = affines.from_matvec(matrix, centre - matrix @ centre + shift)
        transformed_frames.append(
            undo_motion(MetaTensor(frame, affine=frames.affine), motion).as_tensor()
        )
    return MetaTensor(torch.stack(transformed_frames), affine=frames.affine)
