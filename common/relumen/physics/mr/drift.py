"""Blur from a steady drift of the head: estimated in k-space, and removed from the image.

The mean over a drift `d`, in voxels, multiplies k-space by sinc(k . d), with k in cycles per
voxel. Anatomy makes a spectrum anisotropic too, but about equally at every scale, whereas this
attenuation grows with frequency. Any other blur along one direction is estimated as a drift.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

MIN_SIZE_VOXELS = 24
MIN_DRIFT_VOXELS = 1.5  # anatomy alone gives estimates of up to 1.2
MAX_DRIFT_VOXELS = 4.5
_MIN_FREQUENCY = 0.1  # below it, the spectrum is that of the head's outline
_MIN_SAMPLES_PER_CELL = 2
_MIN_CELL_COUNT = 500
_MODEL_VARIANCE = 0.03  # of a cell's log power, however many samples it has
_NULL_POWER = 0.003  # cells and coil maps have a width, so no cell is attenuated to zero
_COARSE_STEP_VOXELS = 0.5
_COARSE_CELL_STEP = 7
_REFINEMENT_STEPS_VOXELS = (0.25, 0.12, 0.06, 0.03)
_WIENER_REGULARISATION = 0.06


@dataclass(frozen=True)
class _Spectrum:
    """Cells of k-space. `log_power` is relative to the noise, and `basis` models the object's."""

    frequencies: Tensor  # (cells, 3)
    log_power: Tensor
    weights: Tensor
    basis: Tensor  # (cells, terms)

    def subsample(self, step: int) -> "_Spectrum":
        return _Spectrum(*(values[::step] for values in vars(self).values()))

    def fit(self, drifts: Tensor, coefficients: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """Fit `basis` for each of `drifts` by Gauss-Newton, and return the best with its fit."""
        attenuation = torch.sinc(drifts @ self.frequencies.T).square() + _NULL_POWER
        products = (self.basis[:, :, None] * self.basis[:, None]).flatten(1)
        damping = 0.01 * torch.eye(self.basis.shape[1])
        coefficients = coefficients.expand(len(drifts), -1)
        for _ in range(iterations):
            signal = (coefficients @ self.basis.T).clamp(-20, 20).exp() * attenuation
            residuals = self.log_power - signal.log1p()
            slopes = signal / (1 + signal)
            hessians = ((self.weights * slopes**2) @ products).view(-1, *damping.shape) + damping
            gradients = (self.weights * slopes * residuals) @ self.basis
            coefficients = coefficients + torch.linalg.solve(hessians, gradients)
        best = (residuals.square() @ self.weights).nan_to_num(torch.inf).argmin()
        return drifts[best], coefficients[best]


def estimate_drift(
    kspace: Tensor, mask: Tensor, noise_rms: float, spacing_mm: Sequence[float]
) -> Tensor | None:
    """Estimate the drift in voxels, up to its sign, from `kspace` (coils, x, y, z).

    Returns:
        None if the drift is below `MIN_DRIFT_VOXELS`, or the scan is too small to show one.
    """
    if min(kspace.shape[1:]) < MIN_SIZE_VOXELS or not noise_rms > 0:
        return None
    power = sum((coil.div(noise_rms).abs().square() for coil in kspace), torch.tensor(0.0))
    spectrum = _pool_spectrum(power / len(kspace), mask, spacing_mm)
    if len(spectrum.weights) < _MIN_CELL_COUNT:
        return None
    log_signal = spectrum.log_power.expm1().clamp_min(0.1).log()
    coefficients = torch.linalg.pinv(spectrum.basis) @ log_signal
    _, coefficients = spectrum.fit(torch.zeros(1, 3), coefficients, iterations=8)
    steps = torch.arange(-MAX_DRIFT_VOXELS, MAX_DRIFT_VOXELS + 0.1, _COARSE_STEP_VOXELS)
    drifts = torch.cartesian_prod(steps[steps >= 0], steps, steps)
    drifts = drifts[drifts.norm(dim=1) <= MAX_DRIFT_VOXELS]
    drift, coefficients = spectrum.subsample(_COARSE_CELL_STEP).fit(drifts, coefficients, 5)
    neighbours = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 3)
    for step in _REFINEMENT_STEPS_VOXELS:
        drift, coefficients = spectrum.fit(drift + step * neighbours, coefficients, iterations=4)
    return drift if drift.norm() >= MIN_DRIFT_VOXELS else None


def deconvolve_drift(magnitude: Tensor, drift_voxels: Tensor) -> Tensor:
    """Apply a Wiener filter that keeps the mean of uniform regions."""
    x, y, z = (
        torch.fft.fftfreq(size) * length
        for size, length in zip(magnitude.shape, drift_voxels, strict=True)
    )
    response = torch.sinc(x[:, None, None] + y[:, None] + z)
    gain = response * (1 + _WIENER_REGULARISATION) / (response**2 + _WIENER_REGULARISATION)
    sharpened: Tensor = torch.fft.ifftn(torch.fft.fftn(magnitude) * gain).real
    return sharpened.relu() * (magnitude != 0)


def _pool_spectrum(power: Tensor, mask: Tensor, spacing_mm: Sequence[float]) -> _Spectrum:
    def pool(values: Tensor) -> Tensor:
        return functional.adaptive_avg_pool3d(values[None], MIN_SIZE_VOXELS).flatten()

    weights = mask.expand_as(power).float()
    sampled_fraction = pool(weights)
    axes = [(torch.arange(size) - size // 2) / size for size in power.shape]
    grids = torch.meshgrid(*axes, indexing="ij")
    frequencies = torch.stack([pool(weights * grid) / sampled_fraction for grid in grids], 1)
    sample_counts = sampled_fraction * power.numel() / MIN_SIZE_VOXELS**3
    log_power = (pool(power * weights) / sampled_fraction).log()
    is_used = (sample_counts >= _MIN_SAMPLES_PER_CELL) & (frequencies.norm(dim=1) > _MIN_FREQUENCY)
    is_used &= log_power.isfinite()
    frequencies = frequencies[is_used]

    physical = frequencies * min(spacing_mm) / torch.tensor(spacing_mm, dtype=torch.float32)
    radius = physical.norm(dim=1, keepdim=True)
    rows, columns = torch.tril_indices(3, 3)
    anisotropy = physical[:, rows] * physical[:, columns] / radius**2  # includes a constant
    basis = torch.cat([radius.log(), 3 * radius, 5 * radius**2, anisotropy], 1)
    cell_weights = 1 / (_MODEL_VARIANCE + 1 / sample_counts[is_used])
    return _Spectrum(frequencies, log_power[is_used], cell_weights, basis)
