"""Simulated acquisitions with the paper's protocol."""

from dataclasses import dataclass
from typing import NamedTuple

from numpy.random import Generator
from torch import Tensor

from relumen.flow.acquisition import Protocol, simulate_acquisition
from relumen.flow.simulation.magnitude import simulate_head_magnitude

HIGH_VENC_TSNR = 15.0


class PaperAcquisition(NamedTuple):
    """The measured velocity and magnitude, and the sampled protocol."""

    velocity: Tensor
    magnitude: Tensor
    protocol: Protocol


@dataclass(frozen=True)
class PaperAcquisitionSimulator:
    """Samples a protocol for each frame, with a TSNR from one of `tsnr_ranges`, and simulates it.

    The only VENC, or the high VENC, is at least the peak speed, so that it does not alias.
    """

    tsnr_ranges: tuple[tuple[float, float], ...] = ((8, 12), (2, 6))
    venc_range_m_s: tuple[float, float] = (0.5, 0.7)
    dual_venc: bool = True

    def __call__(self, velocity: Tensor, lumen: Tensor, rng: Generator) -> PaperAcquisition:
        tsnr = rng.uniform(*self.tsnr_ranges[rng.integers(len(self.tsnr_ranges))])
        peak_speed = velocity.norm(dim=0).max().item()
        # Eq. 3 unwraps speeds of up to 7 times the low VENC.
        low_venc = max(rng.uniform(*self.venc_range_m_s), peak_speed / 6)
        high_venc = max(2 * low_venc, peak_speed)
        protocol = (
            Protocol([low_venc, high_venc], [tsnr, HIGH_VENC_TSNR])
            if self.dual_venc
            else Protocol([high_venc], [tsnr])
        )
        magnitude = simulate_head_magnitude(lumen, rng)
        return PaperAcquisition(*simulate_acquisition(velocity, magnitude, protocol, rng), protocol)
