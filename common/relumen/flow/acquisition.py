"""The paper's simulated acquisition, as MONAI dictionary transforms.

They map high-resolution references to noisy low-resolution scans. Their dict has `velocity`
(3, x, y, z) in m/s, `magnitude` (1, x, y, z), and one complex image per VENC under `signals`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable, Transform
from torch import Tensor

from relumen.physics.fourier import halve_by_cropping
from relumen.physics.noise import KSpaceWindow, sample_complex_noise
from relumen.physics.phase_contrast import decode_velocity, encode_velocity, unwrap_dual_venc

Data = Mapping[str, Any]


@dataclass(frozen=True)
class Protocol:
    """The parameters of a phase-contrast acquisition.

    Attributes:
        vencs_m_s: One VENC, or the low and the high VENC.
        tsnrs: The target signal-to-noise ratio (TSNR) for each VENC.
        reference: Whether the phase of a reference image is subtracted, as on a scanner. The
            paper's simulation has no reference image.
        window: An optional k-space filter.
    """

    vencs_m_s: Sequence[float]
    tsnrs: Sequence[float]
    reference: bool = False
    window: KSpaceWindow | None = None


class EncodeVelocityd(Transform):
    """Encode velocity as phase (Eq. 1 and 2). A reference image follows the three components."""

    def __init__(self, vencs_m_s: Sequence[float], reference: bool = False) -> None:
        self.vencs_m_s = vencs_m_s
        self.reference = reference

    def __call__(self, data: Data) -> Data:
        velocity = data["velocity"]
        if self.reference:
            velocity = torch.cat([velocity, torch.zeros_like(velocity[:1])])
        signals = [encode_velocity(velocity, data["magnitude"], venc) for venc in self.vencs_m_s]
        return {**data, "signals": signals}


class CropKSpaced(Transform):
    """Halve the resolution of `signals` by cropping k-space."""

    def __call__(self, data: Data) -> Data:
        return {**data, "signals": [halve_by_cropping(signal) for signal in data["signals"]]}


class RandComplexNoised(Randomizable, Transform):
    """Add complex Gaussian noise whose RMS is the RMS of the entire signal / TSNR."""

    def __init__(self, tsnrs: Sequence[float]) -> None:
        self.tsnrs = tsnrs

    def __call__(self, data: Data) -> Data:
        rng = np.random.default_rng(self.R.randint(2**31))
        noisy = []
        for signal, tsnr in zip(data["signals"], self.tsnrs, strict=True):
            std = signal.abs().square().mean().sqrt() / tsnr / 2**0.5
            noisy.append(signal + std * sample_complex_noise(signal.shape, rng))
        return {**data, "signals": noisy}


class FilterKSpaced(Transform):
    """Apply apodisation and zero filling, which blur the image and correlate its noise."""

    def __init__(self, window: KSpaceWindow) -> None:
        self.window = window

    def __call__(self, data: Data) -> Data:
        return {**data, "signals": [self.window.apply(signal) for signal in data["signals"]]}


class DecodeVelocityd(Transform):
    """Decode `velocity` and `magnitude` from `signals`, unwrapping dual-VENC data by Eq. 3."""

    def __init__(self, vencs_m_s: Sequence[float]) -> None:
        self.vencs_m_s = vencs_m_s

    def __call__(self, data: Data) -> Data:
        low, *high = (
            decode_velocity(signal if len(signal) == 3 else signal[:3] * signal[3:].conj(), venc)
            for signal, venc in zip(data["signals"], self.vencs_m_s, strict=True)
        )
        velocity = unwrap_dual_venc(low, high[0], self.vencs_m_s[0]) if high else low
        magnitude = data["signals"][0].abs().mean(0, keepdim=True)
        return {**data, "velocity": velocity, "magnitude": magnitude}


def create_acquisition_transform(protocol: Protocol) -> Compose:
    """Compose the transforms that simulate `protocol`."""
    transforms = [
        EncodeVelocityd(protocol.vencs_m_s, protocol.reference),
        CropKSpaced(),
        RandComplexNoised(protocol.tsnrs),
        *([FilterKSpaced(protocol.window)] if protocol.window else []),
        DecodeVelocityd(protocol.vencs_m_s),
    ]
    return Compose(transforms, map_items=False)


def simulate_acquisition(
    velocity: Tensor, magnitude: Tensor, protocol: Protocol, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the measured velocity and magnitude at half resolution. Input sizes must be even."""
    transform = create_acquisition_transform(protocol).set_random_state(int(rng.integers(2**31)))
    measured = transform({"velocity": velocity, "magnitude": magnitude})
    return measured["velocity"], measured["magnitude"]
