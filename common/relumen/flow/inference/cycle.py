"""The background offset and the lumen, which are common to all frames of a cardiac cycle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from nibabel import affines
from torch import Tensor

from relumen.flow.data.velocity_convention import Matrix
from relumen.flow.inference.background import Background, estimate_background
from relumen.flow.inference.lumen import (
    find_moving_lumen,
    find_other_vessels,
    find_slow_lumen,
    is_dark_blood,
    remove_phase_noise,
    remove_specks,
)
from relumen.flow.inference.neighbours import dilate_mask
from relumen.flow.inference.orientation import CanonicalOrientation
from relumen.flow.inference.scan import Scan
from relumen.flow.inference.slow_flow import SlowFlowRestorer
from relumen.flow.inference.temporal_summary import (
    TemporalSummary,
    combine_images,
    compute_principal_weights,
)

# Margins around the lumen, in the result's voxels.
PARTIAL_VOLUME_MARGIN = 2
WALL_MOTION_MARGIN = 6
MIN_SAC_SPEED_M_S = 0.008
MAX_MEAN_CORRELATION = 0.97  # with the main component; above it, the mean shows nothing new
# Maps (velocity, magnitude, affine, range_m_s) to the high-resolution velocity and lumen logit.
Network = Callable[[Tensor, Tensor | None, Matrix, float], Tensor]


class CycleBackground:
    """Fits the offset in a canonical orientation, so that the storage order has no effect."""

    def __init__(self, summary: TemporalSummary, scan: Scan) -> None:
        self.frame_count = summary.frame_count
        spacing_mm = affines.voxel_sizes(scan.affine).tolist()
        orientation = CanonicalOrientation.from_velocity(summary.mean, spacing_mm)
        self.orientation = orientation
        self.fit: Background = estimate_background(
            orientation.transform_vectors(summary.mean),
            orientation.transform_vectors(summary.components[0]) if summary.components else None,
            None
            if scan.magnitude is None
            else orientation.symmetry.transform_volume(scan.magnitude),
            scan.range_m_s,
            summary.frame_count,
        )

    def subtract_offset(self, velocity: Tensor, weight: float = 1.0) -> tuple[Tensor, float]:
        """Return `velocity` without its offset, and that offset's RMS in m/s."""
        offset = self.fit.compute_offset(self.orientation.transform_vectors(velocity), weight)
        if offset is None:
            return velocity, 0.0
        is_unmasked = velocity.any(0)  # exact zeros are a mask
        corrected = velocity - self.orientation.restore_vectors(offset) * is_unmasked
        return corrected, float(offset.square().sum(0).mean().sqrt())


@dataclass(frozen=True)
class CycleLumen:
    """One lumen for all frames.

    Args:
        mask: The lumen, shaped (2x, 2y, 2z).
        is_given: Whether `mask` is the user's, outside which nothing flows.
        use_magnitude: Whether the network is given the magnitude.
        reference: The combination of frames with the most flow, shaped (3, x, y, z).
        reference_result: The network's result for `reference`, shaped (4, 2x, 2y, 2z).
    """

    mask: Tensor
    is_given: bool
    use_magnitude: bool
    reference: Tensor
    reference_result: Tensor

    @cached_property
    def prior(self) -> Tensor:
        """The network's prior (2x, 2y, 2z), which keeps the reference's estimate of the wall."""
        prior = 2.0 * self.mask - 1
        if self.is_given:
            return prior
        logit = self.reference_result[3]
        is_consistent = ((logit > 0) == self.mask) & self._dilate(PARTIAL_VOLUME_MARGIN)
        prior[is_consistent] = torch.tanh(logit[is_consistent] / 2)
        return prior

    def complete_velocity(self, velocity: Tensor, result: Tensor) -> Tensor:
        """Return a frame's high-resolution velocity in this lumen, from the network's `result`."""
        hr_velocity = result[:3] * self._extent
        if self.mask.any():
            restorer = self._restorer
            is_reference = result is self.reference_result
            restored = restorer.reference if is_reference else restorer.restore(velocity, result)
            hr_velocity.view(3, -1).numpy()[:, restorer.graph.hr_voxels] = restored.T
        return hr_velocity.add_(0.0)  # adding zero leaves no negative zeros

    def get_lumen_fraction(self, result: Tensor) -> Tensor:
        """Return the lumen fraction that one frame's `result` shows, which locates its wall."""
        if self.is_given:
            return self.mask.float()
        return result[3].sigmoid().mul_(self._extent)

    def _dilate(self, margin: int) -> Tensor:
        return torch.from_numpy(dilate_mask(self.mask.numpy(), 0 if self.is_given else margin))

    @cached_property
    def _extent(self) -> Tensor:
        return self._dilate(WALL_MOTION_MARGIN)

    @cached_property
    def _restorer(self) -> SlowFlowRestorer:
        support = self._dilate(PARTIAL_VOLUME_MARGIN).numpy()
        return SlowFlowRestorer(self.mask.numpy(), support, self.reference, self.reference_result)


def find_cycle_lumen(
    images: list[Tensor], voxel_weights: Tensor, scan: Scan, network: Network
) -> CycleLumen:
    """Return the user's lumen, or else that of the main combinations of frames and the magnitude.

    Args:
        images: `TemporalSummary.get_combinations`, without background.
        voxel_weights: `TemporalSummary.voxel_weights`.
        scan: Gives the magnitude, the affine and the user's mask.
        network: Runs the generator on one image.
    """
    reference = images[0]
    other_images = []
    if len(images) > 1:
        first, second, *_ = compute_principal_weights(images, voxel_weights)
        reference = combine_images(images, first)
        other_images = [combine_images(images, second)]
        if abs(first[0]) < MAX_MEAN_CORRELATION:
            other_images.append(images[0])
    range_m_s = float(reference.abs().max())

    magnitude = scan.magnitude
    result = network(reference, magnitude, scan.affine, range_m_s)
    # The network was trained on blood that is at least 0.8 times as bright as tissue.
    if magnitude is not None and is_dark_blood(magnitude, result[3] > 0):
        magnitude = None
        result = network(reference, None, scan.affine, range_m_s)
    if scan.labels is not None:
        return CycleLumen(scan.labels > 0, True, magnitude is not None, reference, result)

    mask = find_moving_lumen(result, reference)
    if len(images) > 1:  # a sum of phase noise is not distributed as the network expects
        mask = remove_phase_noise(remove_specks(mask, result, reference), reference, voxel_weights)
    if magnitude is not None:
        min_speed = MIN_SAC_SPEED_M_S * scan.cycle.frame_count**0.5  # as the mean is scaled
        mask |= find_slow_lumen(magnitude, images[0], mask, min_speed)
    for image in other_images:
        candidate = network(image, magnitude, scan.affine, range_m_s)[3] > 0
        mask |= find_other_vessels(candidate, image, mask)
    return CycleLumen(mask, False, magnitude is not None, reference, result)
