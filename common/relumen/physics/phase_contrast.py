"""Phase-contrast encoding and decoding of velocity."""

import torch
from torch import Tensor

# The 4D flow paper's Eq. 3.
_MIN_WRAP_DIFFERENCE = 1.2
_MAX_WRAP_COUNT = 3


def encode_velocity(velocity: Tensor, magnitude: Tensor, venc: float) -> Tensor:
    """Return the complex signal, whose phase is π at `venc`."""
    phase = velocity * (torch.pi / venc)
    return torch.complex(magnitude * phase.cos(), magnitude * phase.sin())


def decode_velocity(signal: Tensor, venc: float) -> Tensor:
    """Return the velocity, wrapped into ±`venc`."""
    return signal.angle() * (venc / torch.pi)


def unwrap_dual_venc(low: Tensor, high: Tensor, low_venc: float | Tensor) -> Tensor:
    """Correct up to three phase wraps in the velocity `low`, using the high-VENC velocity `high`.

    The correction is ±2, 4 or 6 VENCs, for differences from 1.2, 3 and 5 up to 7 VENCs.
    """
    difference = (high - low) / low_venc
    abs_difference = difference.abs()
    wrap_counts = ((abs_difference + 1) / 2).floor_()
    wrap_counts *= (abs_difference > _MIN_WRAP_DIFFERENCE) & (wrap_counts <= _MAX_WRAP_COUNT)
    return low + 2 * low_venc * wrap_counts * difference.sign()
