"""Centring of k-space whose origin is not at n // 2, as after partial Fourier sampling."""

import itertools
import math
from contextlib import suppress

import torch
from torch import Tensor

from relumen.errors import RelumenError
from relumen.physics.noise import SPATIAL_AXES
from relumen.physics.sampling import find_calibration_shape, find_sampling_mask

_TOLERANCE_SAMPLES = 2


def centre_kspace(kspace: Tensor, max_abs_value: float) -> Tensor:
    """Shift the energy peak to n // 2, along the axes where that loses no calibration data.

    A shift leaves the image's magnitude unchanged. `max_abs_value` is approximate, and only scales
    the energy.
    """
    real_imag_energy = torch.zeros_like(torch.view_as_real(kspace[0]))
    for coil in kspace:
        real_imag_energy += torch.view_as_real(coil).div(max_abs_value).square_()
    energy = real_imag_energy[..., 0] + real_imag_energy[..., 1]
    axis_shifts = []
    for summed_axes in ((1, 2), (0, 2), (0, 1)):
        profile = energy.sum(summed_axes)
        smoothed = 2 * profile + profile.roll(1) + profile.roll(-1)
        shift = len(profile) // 2 - int(smoothed.argmax())
        axis_shifts.append((shift, 0) if abs(shift) > _TOLERANCE_SAMPLES else (0,))
    candidates = list(itertools.product(*axis_shifts))
    if len(candidates) == 1:
        return kspace
    mask = find_sampling_mask(kspace)

    def count_calibration_samples(shifts: tuple[int, ...]) -> int:
        with suppress(RelumenError):
            return math.prod(find_calibration_shape(mask.roll(shifts, SPATIAL_AXES), energy.shape))
        return 0

    return kspace.roll(max(candidates, key=count_calibration_samples), SPATIAL_AXES)
