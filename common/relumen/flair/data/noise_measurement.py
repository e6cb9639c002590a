"""The level, spatial variation and covariance of a scan's noise, measured in homogeneous tissue.

Any texture of that tissue counts as noise, so the results are upper bounds for a clean scan.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.errors import RelumenError
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.random_patches import MAX_THIN_SLICE_MM

MAX_LAG_VOXELS = 6
_LAG_TAPER = (1.0, 1.0, 1.0, 1.0, 1.0, 0.9, 0.45)  # by absolute lag
_MARGIN_VOXELS = 8
_MIN_TISSUE_INTENSITY = 0.5  # relative to the brain's mean; Rician noise is Gaussian above it
_HOMOGENEOUS_FRACTION = 0.05
_ORDINARY_FRACTION = 0.4
_ANATOMY_EXTRAPOLATION = 0.12
_SELECTION_CORRECTION = 1.08  # of the power: tissue with weak noise is more often selected
_MAX_NOISE_RATIO = 1.15  # to the ordinary tissue's power; above 1, since both are estimates
_MIN_NOISE_FRACTION = 0.3  # of the homogeneous tissue's power at any frequency
_MIN_HOMOGENEOUS_VOXELS = 500
_MIN_NOISE_STD = 1e-3
# Standard deviations of Gaussian filters, in mm, or in voxels if those are larger.
_REFERENCE_SMOOTHING_SIGMA = 0.6
_NOISY_SMOOTHING_SIGMA = 0.9  # with less, the tissue with the weakest noise seems homogeneous
_STRUCTURE_SIGMA = 2.0
_TREND_SIGMA = 3.0
_NOISE_MAP_SIGMA = 6.0


class MeasuredNoise(NamedTuple):
    """Noise that is `std` times a stationary field of unit variance.

    Attributes:
        std: The standard deviation at each voxel of the scan, in the scan's units.
        correlation: The field's autocorrelation, as a cube with lag 0 at index `MAX_LAG_VOXELS`.
    """

    std: Tensor
    correlation: Tensor


def measure_noise_level(scan: Tensor, brain: Tensor, spacing_mm: Sequence[float]) -> float:
    """Return the noise's standard deviation in a scan (x, y, z) whose brain has a mean of 1."""
    roi = compute_bounding_box(brain.numpy(), _MARGIN_VOXELS)
    tissue = _TissueStatistics(scan[roi], brain[roi], spacing_mm, _REFERENCE_SMOOTHING_SIGMA)
    mask = tissue.find_homogeneous_voxels()
    return tissue.remove_trend(mask.float())[mask].square().mean().sqrt().item()


def measure_noise(scan: Tensor, brain: Tensor, spacing_mm: Sequence[float]) -> MeasuredNoise:
    """Measure the noise of a scan (x, y, z) whose brain has a mean of 1.

    A first covariance identifies the frequencies that noise dominates. Their local power gives the
    noise map, and the scan divided by that map gives the final covariance.
    """
    tissue = _TissueStatistics(scan, brain, spacing_mm, _NOISY_SMOOTHING_SIGMA)
    homogeneous_count = int(tissue.find_homogeneous_voxels().sum())
    if homogeneous_count < _MIN_HOMOGENEOUS_VOXELS:
        raise RelumenError(
            f"measuring the noise needs {_MIN_HOMOGENEOUS_VOXELS} voxels of homogeneous brain "
            f"tissue, got {homogeneous_count}"
        )
    relative_std = tissue.measure_relative_std()
    noise_spectrum = tissue.measure_noise_spectrum(relative_std)
    variance = noise_spectrum.mean()
    return MeasuredNoise(
        (relative_std * variance.sqrt()).clamp_min(_MIN_NOISE_STD),
        _invert_spectrum(noise_spectrum / variance),
    )


def compute_spectrum(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """Compute the real half spectrum of centred, symmetric cubes (..., n, n, n) at `shape`."""
    size = kernel.shape[-1]
    padded = kernel.new_zeros(*kernel.shape[:-3], *shape)
    padded[..., :size, :size, :size] = kernel
    axes = (-3, -2, -1)
    spectrum: Tensor = torch.fft.rfftn(padded.roll([-(size // 2)] * 3, axes), dim=axes).real
    return spectrum


class _TissueStatistics:
    """A scan, and the local variance of its anatomy (`structure`)."""

    def __init__(
        self, scan: Tensor, brain: Tensor, spacing_mm: Sequence[float], smoothing_sigma: float
    ) -> None:
        # Thick slices are acquired separately: their noise is independent, and anatomy differs.
        max_spacing_mm = max(MAX_THIN_SLICE_MM, 1.5 * min(spacing_mm))
        self.is_thin = [size <= max_spacing_mm for size in spacing_mm]
        self.spacing_mm = spacing_mm
        self.fft_shape = [
            next_fast_len(max(size, MAX_LAG_VOXELS + 1) + MAX_LAG_VOXELS, real=True)
            for size in scan.shape
        ]
        smoothed = self._blur(scan, smoothing_sigma)
        local_mean = self._blur(smoothed, _STRUCTURE_SIGMA)
        self.structure = (self._blur(smoothed**2, _STRUCTURE_SIGMA) - local_mean**2).clamp_min(1e-7)
        self.scan = scan
        self.brain = brain & (scan != 0)
        self.mask = self.brain & (smoothed > _MIN_TISSUE_INTENSITY)
        if not self.mask.any():
            self.mask = brain

    def find_homogeneous_voxels(
        self, relative_std: Tensor | float = 1.0, fraction: float = _HOMOGENEOUS_FRACTION
    ) -> Tensor:
        structure = self.structure / relative_std**2
        is_homogeneous: Tensor = structure <= self._compute_quantile(structure, fraction)
        return self.mask & is_homogeneous

    def remove_trend(self, weights: Tensor) -> Tensor:
        """Subtract the scan's weighted local mean, which excludes the surrounding anatomy."""
        weighted_sum, weight_sum = self._blur(
            torch.stack([weights * self.scan, weights]), _TREND_SIGMA
        )
        trend: Tensor = weighted_sum / weight_sum.clamp_min(1e-9)
        return self.scan - trend

    def measure_noise_spectrum(self, relative_std: Tensor) -> Tensor:
        """Measure the power spectrum of the noise divided by `relative_std`."""
        homogeneous, ordinary = (
            self._measure_spectrum(
                self.find_homogeneous_voxels(relative_std, fraction), relative_std
            )
            for fraction in (_HOMOGENEOUS_FRACTION, _ORDINARY_FRACTION)
        )
        # The spectra differ by anatomy, some of which even the homogeneous tissue has.
        noise = homogeneous - _ANATOMY_EXTRAPOLATION * (ordinary - homogeneous)
        noise = noise.maximum(_MIN_NOISE_FRACTION * homogeneous)
        # A loss that assumes more noise than a frequency holds would train a negative gain there.
        return _SELECTION_CORRECTION * noise.minimum(_MAX_NOISE_RATIO * ordinary)

    def measure_relative_std(self) -> Tensor:
        """Map the amplitude at the frequencies that noise dominates, with a mean power of 1."""
        homogeneous, total = map(
            self._measure_spectrum, (self.find_homogeneous_voxels(), self.brain)
        )
        homogeneous = homogeneous.minimum(total)
        total = total + 0.1 * homogeneous.mean()  # keeps empty frequencies from being amplified
        response = (homogeneous / total) ** 3 / total.sqrt()
        response = compute_spectrum(_invert_spectrum(response / response.max()), self.fft_shape)
        spectrum = (
            torch.fft.rfftn(self.remove_trend(self.brain.float()) * self.brain, self.fft_shape)
            * response
        )
        band = torch.fft.irfftn(spectrum, self.fft_shape)[*map(slice, self.scan.shape)]
        limit = self._compute_quantile(self.structure, _HOMOGENEOUS_FRACTION)
        weights = self.mask / (1 + self.structure / (4 * limit))
        power = (weights * band**2).sum() / weights.sum()
        weighted_sum, weight_sum = apply_gaussian_blur(
            torch.stack([weights * band**2 / power.clamp_min(1e-20), weights]),
            [_NOISE_MAP_SIGMA / min(size, max(1.0, size / 2)) for size in self.spacing_mm],
        )
        prior_weight = 1e-3  # far from tissue, the map tends to its mean
        return torch.sqrt((weighted_sum + prior_weight) / (weight_sum + prior_weight))

    def _measure_spectrum(self, mask: Tensor, relative_std: Tensor | float = 1.0) -> Tensor:
        # A smooth window leaks less power between frequencies than a binary one.
        window = self._blur(mask.float(), 1.0) * mask
        residual = self.remove_trend(window) / relative_std
        products, overlaps = map(self._autocorrelate, (window * residual, window))
        covariance = products / overlaps.clamp_min(0.05 * overlaps.max() + 1e-6)
        taper = torch.tensor(_LAG_TAPER[:0:-1] + _LAG_TAPER)
        is_zero_lag = torch.arange(len(taper)) == MAX_LAG_VOXELS
        x, y, z = (taper if is_thin else is_zero_lag for is_thin in self.is_thin)
        covariance = covariance * x[:, None, None] * y[:, None] * z
        spectrum: Tensor = torch.fft.fftn(torch.fft.ifftshift(covariance)).real
        return spectrum.clamp_min(1e-12)

    def _autocorrelate(self, volume: Tensor) -> Tensor:
        power = torch.fft.rfftn(volume, self.fft_shape).abs().square()
        products: Tensor = torch.fft.irfftn(power, self.fft_shape)
        lags = torch.arange(-MAX_LAG_VOXELS, MAX_LAG_VOXELS + 1)
        return products[lags][:, lags][:, :, lags]

    def _compute_quantile(self, structure: Tensor, fraction: float) -> Tensor:
        values = structure[self.mask]
        return values.kthvalue(max(1, round(fraction * len(values)))).values

    def _blur(self, volume: Tensor, sigma: float) -> Tensor:
        sigmas_voxels = [
            sigma / min(size, 1.0) if is_thin else 1e-3
            for size, is_thin in zip(self.spacing_mm, self.is_thin, strict=True)
        ]
        return apply_gaussian_blur(volume, sigmas_voxels)


def _invert_spectrum(spectrum: Tensor) -> Tensor:
    kernel: Tensor = torch.fft.fftshift(torch.fft.ifftn(spectrum).real)
    return kernel
