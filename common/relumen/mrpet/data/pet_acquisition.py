"""The PET input types: a sinogram with its corrections, and reconstructed frames."""

from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.sinogram import ADDITIVE, ATTENUATION, NORMALISATION, Scanner, Sinogram
from relumen.errors import RelumenError, prefix_errors

_MIN_GAP_EVIDENCE_COUNTS = 30  # even at half this mean, P(0 counts) is 1 in 3 million
_MAX_GAP_BINS = 4
_MAX_VALID_FACTOR = 1e15
_HEAD_FIRST_SUPINE_SIGNS = (-1, -1, -1)
# Factors measured by transmission are noisy in air, so some may be a little below 1.
_MIN_ATTENUATION_FACTOR = 0.5
_MAX_LOW_FACTOR_FRACTION = 1e-3
_MIN_GEOMETRIC_MEAN_FACTOR = 0.999


@dataclass(frozen=True)
class PetImage:
    """Reconstructed PET frames with their timing and tracer."""

    frames: MetaTensor  # (frames, x, y, z), the mean activity during each frame
    durations_s: NDArray[np.float64] | None = None
    tracer: str | None = None  # as the case declares it
    is_gated: bool = False  # frames are phases of a cycle, not times


@dataclass(frozen=True)
class PetAcquisition:
    """A sinogram with its correction terms.

    The model is STIR's: counts = (projection + additive) / (attenuation * normalisation).
    """

    sinogram: Sinogram
    attenuation: NDArray[np.float32] | None = None
    normalisation: NDArray[np.float32] | None = None
    additive: NDArray[np.float32] | None = None  # one per frame, or one for all frames
    known_affine: NDArray[np.float64] | None = None  # in the coordinates of the MR
    durations_s: NDArray[np.float64] | None = None
    calibration: float | None = None  # Bq/ml per count/s in the image
    tracer: str | None = None  # as the case declares it
    is_gated: bool = False  # frames are phases of a cycle, not times

    @property
    def affine(self) -> NDArray[np.float64]:
        """`known_affine`, or else a centred one, by default for a head-first supine patient."""
        scanner = self.sinogram.scanner
        signs = self.sinogram.ras_signs or _HEAD_FIRST_SUPINE_SIGNS
        affine = np.diag([*np.multiply(signs, scanner.image_spacing_mm), 1])
        affine[:3, 3] = -affine[:3, :3] @ (np.array(scanner.image_shape) // 2)
        return affine if self.known_affine is None else self.known_affine

    @property
    def applied_corrections(self) -> list[str]:
        """The corrections in the result: those given here, and those already in the sinogram."""
        terms = {
            ATTENUATION: self.attenuation,
            NORMALISATION: self.normalisation,
            ADDITIVE: self.additive,
        }
        return [
            name
            for name, values in terms.items()
            if values is not None or name in self.sinogram.applied_corrections
        ]

    @property
    def unit(self) -> str:
        """The unit of the reconstructed image."""
        if not self.calibration:
            return "counts, not calibrated"
        if ATTENUATION not in self.applied_corrections:
            return "calibrated count rate, not attenuation-corrected"
        return "Bq/ml"

    def compute_efficiency(self) -> NDArray[np.float32]:
        """Compute each bin's relative detection probability, which is 0 for a dead bin."""
        counts = self.sinogram.counts
        efficiency = np.ones(counts.shape[1:], np.float32)
        if self.attenuation is not None:
            with prefix_errors(ATTENUATION):
                validate_attenuation(self.attenuation)
        for factors in (self.attenuation, self.normalisation):
            if factors is not None:
                is_valid = (factors > 0) & (factors < _MAX_VALID_FACTOR)
                efficiency *= np.divide(1, factors, out=np.zeros_like(factors), where=is_valid)
        efficiency[~np.isfinite(counts).all(0)] = 0
        summed_counts = np.asarray(np.nansum(np.abs(counts), (0, 1)), np.float64)
        efficiency[:, find_detector_gaps(summed_counts, self.sinogram.scanner)] = 0
        return efficiency


def validate_attenuation(factors: NDArray[np.float32]) -> None:
    """Reject values that cannot be exp(line integral of μ). Zero and NaN mark dead bins."""
    values = factors[np.isfinite(factors) & (factors != 0)]
    if not values.size:
        raise RelumenError("has no attenuation correction factor that is finite and not 0")
    if np.mean(values < _MIN_ATTENUATION_FACTOR) > _MAX_LOW_FACTOR_FRACTION or np.log(
        values[values > 0]
    ).mean() < np.log(_MIN_GEOMETRIC_MEAN_FACTOR):
        raise RelumenError(
            "must hold attenuation correction factors, which are 1 or more, but has values from "
            f"{values.min():.3g} to {values.max():.3g}; take the reciprocal of survival "
            "probabilities, or the exponential of line integrals"
        )


def find_detector_gaps(summed_counts: NDArray[np.floating], scanner: Scanner) -> NDArray[np.bool_]:
    """Return the mask of the bins whose zero count Poisson noise cannot explain.

    Either their neighbours have many counts, or one of their two detectors has none.

    Args:
        summed_counts: The (views, bins) sum over all frames and planes.
        scanner: The geometry that maps bins to detectors.
    """
    window_size = _MAX_GAP_BINS + 1
    neighbour_counts = ndimage.grey_closing(summed_counts, (window_size, window_size))
    is_gap: NDArray[np.bool_] = (summed_counts == 0) & (
        neighbour_counts >= _MIN_GAP_EVIDENCE_COUNTS
    )
    if scanner.bin_mm is None and 2 * scanner.view_count == scanner.detectors_per_ring:
        views, bins = np.indices(summed_counts.shape)
        bins = bins - scanner.bin_count // 2
        detector_pairs = np.stack([views + bins // 2, views - (bins + 1) // 2 + scanner.view_count])
        detector_pairs %= scanner.detectors_per_ring
        fan_sums = np.bincount(
            detector_pairs.ravel(), np.tile(summed_counts.ravel(), 2), scanner.detectors_per_ring
        )
        has_dead_detector = (fan_sums[detector_pairs] == 0).any(0)
        is_gap |= has_dead_detector & (np.median(fan_sums) >= _MIN_GAP_EVIDENCE_COUNTS)
    return is_gap
