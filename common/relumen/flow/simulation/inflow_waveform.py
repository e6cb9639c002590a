"""The inflow waveform, and Womersley's exact solution for it in a straight tube."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from relumen.data.types import Float64Array

PEAK_PHASE = 0.16
_HARMONIC_COUNT = 8


@dataclass(frozen=True)
class InflowWaveform:
    """The mean speed over a cross-section, as a Fourier series in the phase of the cycle."""

    harmonics: np.typing.NDArray[np.complex128]  # starting with the constant term

    @classmethod
    def sample(cls, rng: Generator, diastolic_speed: float) -> "InflowWaveform":
        """Sample a waveform with a systolic peak of about 1, a dicrotic notch and this baseline."""
        phase = np.arange(128) / 128

        def compute_pulse(centre: float, width: float) -> Float64Array:
            distance: Float64Array = 1 - np.cos(2 * np.pi * (phase - centre))
            return np.exp(-distance / (2 * np.pi * width) ** 2)

        beat = compute_pulse(PEAK_PHASE, rng.uniform(0.055, 0.09)) + rng.uniform(
            0, 0.3
        ) * compute_pulse(0.3, 0.12)
        beat -= rng.uniform(0.05, 0.25) * compute_pulse(rng.uniform(0.33, 0.42), 0.04)
        spectrum = np.fft.rfft(
            diastolic_speed + (1 - diastolic_speed) * beat / beat.max(), norm="forward"
        )
        return cls(np.r_[spectrum[0], 2 * spectrum[1 : _HARMONIC_COUNT + 1]])

    def __call__(self, phases: Float64Array) -> Float64Array:
        return np.asarray(self._compute_fourier_terms(phases).sum(-1).real)

    def compute_womersley_profile(
        self, phases: Float64Array, radii: Float64Array, alpha: float
    ) -> Float64Array:
        """Return the axial speed, shaped (phases, radii), at fractions of the tube radius.

        `alpha` is the Womersley number: radius * sqrt(2π / (period * viscosity)).
        """
        k = alpha * np.sqrt(np.arange(1, len(self.harmonics)))[:, None] * 1j**1.5
        profiles = 1 - special.jv(0, k * radii) / special.jv(0, k)
        profiles /= 1 - 2 * special.jv(1, k) / (k * special.jv(0, k))
        speeds: Float64Array = (
            self._compute_fourier_terms(phases) @ np.vstack([2 * (1 - radii**2), profiles])
        ).real
        return speeds

    def compute_wall_slope(self, phases: Float64Array, alpha: float) -> Float64Array:
        """Return the inward derivative of the axial speed at the wall, per tube radius."""
        return self.compute_womersley_profile(phases, np.array([1 - 1e-6]), alpha)[:, 0] / 1e-6

    def _compute_fourier_terms(self, phases: Float64Array) -> np.typing.NDArray[np.complex128]:
        cycles = np.multiply.outer(phases, np.arange(len(self.harmonics)))
        return self.harmonics * np.exp(2j * np.pi * cycles)
