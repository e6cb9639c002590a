"""Restoring flow within a known lumen, where it is too slow for the network to detect."""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from relumen.data.types import Array
from relumen.flow.inference.neighbours import Mask, find_edges

# Diffusion approximates a Gaussian filter with a variance of step_count / 4 voxels².
FLOW_STEP_COUNT = 64
SLOW_FLOW_STEP_COUNT = 320  # further steps, where the flux varies no more than its noise
COVERAGE_STEP_COUNT = 12
DETAIL_STEP_COUNTS = (36, 9, 2)
MAX_DEFICIT = 0.1  # of the pattern, which is at least as fast as any frame
MIN_COVERAGE = 0.8  # the fraction of the lumen below which the network has left gaps
# The range of local mean speed / noise over which the network's result replaces the pattern.
MIN_SNR = 1.5
FULL_SNR = 3.0
MAX_WALL_FRACTION = 0.8  # of lumen, in a voxel at the wall
MAX_WALL_RESIDUAL_STD = 2.0


class LumenSupport:
    """The voxels in and around a lumen on both grids, with the operators between them.

    Fields have a row for each voxel, so the cost is proportional to the lumen's volume.

    Args:
        support: The voxels of the result's grid (2x, 2y, 2z) that may have flow.
    """

    def __init__(self, support: Mask) -> None:
        self.hr_voxels = np.flatnonzero(support)
        shape = np.array(support.shape) // 2
        positions = np.stack(np.unravel_index(self.hr_voxels, support.shape))
        corners = [
            np.ravel_multi_index(tuple((positions + np.c_[list(offset)]) // 2), shape, "clip")
            for offset in itertools.product((0, 1), repeat=3)
        ]
        self.mask = np.zeros(shape, bool)
        self.mask.ravel()[corners] = True
        self.voxels = np.flatnonzero(self.mask)
        rows = np.tile(np.arange(len(self.hr_voxels)), 8)
        self.interpolation = sparse.csr_array(
            (
                np.full(len(rows), 1 / 8, np.float32),
                (rows, np.searchsorted(self.voxels, corners).ravel()),
            ),
            shape=(len(self.hr_voxels), len(self.voxels)),
        )
        # The last high-resolution plane lies beyond the input, and the faces have fewer neighbours.
        is_inside = (positions < 2 * shape[:, None] - 1).all(0).astype(np.float32)
        indices = np.stack(np.unravel_index(self.voxels, shape))
        totals = (2 - (indices == 0) / 2 - (indices == shape[:, None] - 1) / 2).prod(0)
        self.averaging = sparse.csr_array(
            self.interpolation.T * is_inside / totals[:, None], dtype=np.float32
        )
        self.edges = find_edges(self.mask)[0]

    def create_diffusion(self, edge_weights: Array) -> sparse.csr_array:
        """Return one step of diffusion that conserves sums, for `edge_weights` from 0 to 1."""
        size = len(self.voxels)
        adjacency = sparse.csr_array((edge_weights / 8, tuple(self.edges)), shape=(size, size))
        adjacency = adjacency + adjacency.T
        return sparse.csr_array(adjacency + sparse.diags_array(1 - adjacency.sum(1)), dtype="f4")


class SlowFlowRestorer:
    """Completes each frame's result within the cycle's lumen, from the measured velocity.

    Where the network detects the lumen, its result is used. Elsewhere the frame gets the flow
    pattern of the cycle, scaled to the measured flow rate, plus the component of the remaining
    residual that exceeds the noise.

    Args:
        lumen: The cycle's lumen, shaped (2x, 2y, 2z).
        support: `lumen` and the voxels around it that may have flow.
        measured: The combination of frames with the most flow, shaped (3, x, y, z).
        result: The network's velocity and logit for `measured`, shaped (4, 2x, 2y, 2z).
    """

    def __init__(self, lumen: Mask, support: Mask, measured: Tensor, result: Tensor) -> None:
        graph = LumenSupport(support)
        self.graph = graph
        self.lumen = lumen.ravel()[graph.hr_voxels]
        self.lumen_fraction = graph.averaging @ self.lumen.astype(np.float32)
        # A voxel that is mostly outside the lumen may hold phase noise.
        self.detail_weights = (2 * self.lumen_fraction - 0.6).clip(0, 1)[:, None]
        values = _gather(measured, graph.voxels)
        velocity, is_detected = self._gather_result(result)

        # Smoothing follows the lumen, and does not cross between vessels of opposite flow.
        direction = _normalise(graph.averaging @ velocity)
        is_aligned = direction[graph.edges].prod(0).sum(1) > -0.3
        self.diffusion = graph.create_diffusion(
            np.minimum(1, 3 * self.lumen_fraction[graph.edges].min(0)) * is_aligned
        )

        self.smoothed_fraction = self._smooth(self.lumen_fraction, COVERAGE_STEP_COUNT)

        # The pattern holds only what the network resolved, which is above the noise.
        self.pattern = velocity
        detected_fraction = graph.averaging @ is_detected.astype(np.float32)
        self.direction = direction * np.minimum(1, 3 * detected_fraction)[:, None]
        probes = np.random.default_rng(0).standard_normal((len(values), 3), np.float32)
        self.detail_noise_gains = [
            self._smooth_within(
                np.square(self._smooth_within(probes, self.detail_weights, count)).mean(
                    1, keepdims=True
                ),
                self.detail_weights,
                DETAIL_STEP_COUNTS[0],
            )
            for count in DETAIL_STEP_COUNTS
        ]
        self.reference = self._add_detail(
            velocity, values, self._compute_undetected_weights(is_detected)
        )
        self.measured_flux = self._compute_flux(values)
        self.completed_flux = self._compute_flux(graph.averaging @ self.reference)
        self.pattern_flux = self._compute_flux(graph.averaging @ velocity)
        self.wide_measured_flux = self._smooth(self.measured_flux, SLOW_FLOW_STEP_COUNT)
        weights = np.linalg.norm(self.direction, axis=1, keepdims=True)
        flux_noise = np.square(self._smooth(probes * weights, FLOW_STEP_COUNT)).mean(1)
        self.flux_noise_gain = self._smooth(flux_noise, SLOW_FLOW_STEP_COUNT)

    def restore(self, measured: Tensor, result: Tensor) -> Array:
        """Return the velocity at `graph.hr_voxels`, for a frame and the network's result."""
        graph = self.graph
        values = _gather(measured, graph.voxels)
        velocity, is_detected = self._gather_result(result)
        residual = values - graph.averaging @ velocity
        noise_variance = self._estimate_noise_variance(residual, self.lumen_fraction > 0.5)
        speed = graph.averaging @ np.linalg.norm(velocity, axis=1)
        speed = _divide(self._smooth(speed, COVERAGE_STEP_COUNT), self.smoothed_fraction)
        # A voxel at the wall may hold phase noise, which would dominate a slow frame's flux.
        limit = MAX_WALL_RESIDUAL_STD * noise_variance**0.5 + speed[:, None]
        excess = residual - residual.clip(-limit, limit)
        values = values - excess * (self.lumen_fraction < MAX_WALL_FRACTION)[:, None]
        amplitude = self._estimate_amplitude(values, noise_variance)

        snr = speed / (noise_variance**0.5 + 1e-20)
        confidence = ((snr - MIN_SNR) / (FULL_SNR - MIN_SNR)).clip(0, 1)
        scaled_pattern = (graph.interpolation @ amplitude)[:, None] * self.pattern
        has_pattern = self.pattern.any(1)
        weights = np.where(has_pattern, graph.interpolation @ confidence, 1)[:, None]
        velocity = scaled_pattern + weights * (velocity - scaled_pattern)
        undetected_weights = np.maximum(
            1 - confidence, self._compute_undetected_weights(is_detected)
        )
        velocity = self._add_detail(velocity, values, undetected_weights)

        # Data consistency. The reference calibrates the partial-volume bias of the measured flux.
        flux = self._compute_flux(graph.averaging @ velocity)
        deficit = _divide(amplitude * self.completed_flux - flux, self.pattern_flux)
        deficit = deficit.clip(-MAX_DEFICIT, MAX_DEFICIT)  # the pattern's flux may be near zero
        return np.asarray(velocity + (graph.interpolation @ deficit)[:, None] * self.pattern)

    def _gather_result(self, result: Tensor) -> tuple[Array, Mask]:
        values = _gather(result, self.graph.hr_voxels)
        return values[:, :3], (values[:, 3] > 0) & self.lumen

    def _smooth(self, values: Array, step_count: int) -> Array:
        for _ in range(step_count):
            values = self.diffusion @ values
        return values

    def _smooth_within(self, values: Array, weights: Array, step_count: int) -> Array:
        """Return the local mean of `values` (voxels, channels), with `weights` (voxels, 1)."""
        sums = self._smooth(np.hstack([values * weights, weights]), step_count)
        return _divide(sums[:, :-1], sums[:, -1:])

    def _compute_flux(self, velocity: Array) -> Array:
        """Return the component along the pattern, averaged across and along the vessel."""
        return self._smooth((velocity * self.direction).sum(1), FLOW_STEP_COUNT)

    def _estimate_amplitude(self, measured: Array, noise_variance: float) -> Array:
        """Return the local flux of `measured` / that of the reference."""
        flux = self._compute_flux(measured)
        wide_amplitude = _divide(self._smooth(flux, SLOW_FLOW_STEP_COUNT), self.wide_measured_flux)
        local_flux = flux - wide_amplitude * self.measured_flux
        gain = (1 - _divide(4 * noise_variance * self.flux_noise_gain, local_flux**2)).clip(0)
        return (wide_amplitude + _divide(gain * local_flux, self.measured_flux)).clip(-1, 1)

    def _estimate_noise_variance(self, values: Array, region: Mask) -> float:
        """Return the variance of one component, from differences between neighbours in `region`."""
        edges = self.graph.edges[:, region[self.graph.edges].all(0)]
        if not edges.size:
            return 0.0
        first, second = values[edges]
        differences: Array = np.abs(first - second)
        # The median absolute difference of two Gaussian values is 0.954 standard deviations.
        stds = np.median(differences, 0) / 0.954
        return float(np.square(stds).mean())

    def _compute_undetected_weights(self, is_detected: Mask) -> Array:
        """Return 1 where the network missed the lumen, down to 0 where it detected most of it."""
        detected_fraction = self.graph.averaging @ is_detected.astype(np.float32)
        smoothed = self._smooth(detected_fraction, COVERAGE_STEP_COUNT)
        return ((MIN_COVERAGE - _divide(smoothed, self.smoothed_fraction)) / 0.3).clip(0, 1)

    def _add_detail(self, velocity: Array, measured: Array, undetected_weights: Array) -> Array:
        """Add the weighted residual, after a Wiener filter from large to small scales."""
        graph = self.graph
        weights = undetected_weights[:, None] * self.detail_weights
        if not weights.any():
            return velocity
        residual = measured - graph.averaging @ velocity
        noise_variance = 3 * self._estimate_noise_variance(residual, weights[:, 0] > 0)
        correction = np.zeros_like(residual)
        for step_count, noise_gain in zip(DETAIL_STEP_COUNTS, self.detail_noise_gains, strict=True):
            detail = self._smooth_within(residual - correction, weights, step_count)
            power = np.square(detail).sum(1, keepdims=True)
            power = self._smooth_within(power, weights, DETAIL_STEP_COUNTS[0])
            noise_power = 2 * noise_variance * noise_gain
            if step_count == DETAIL_STEP_COUNTS[0]:  # without a pattern, this sets the flow rate
                noise_power = noise_power * np.linalg.norm(self.direction, axis=1, keepdims=True)
            correction += detail * (1 - _divide(noise_power, power)).clip(0)
        hr_correction = graph.interpolation @ (correction * undetected_weights[:, None])
        return np.asarray(velocity + hr_correction * self.lumen[:, None])


def _gather(volume: Tensor, voxels: NDArray[np.intp]) -> Array:
    return np.ascontiguousarray(volume.flatten(1).numpy()[:, voxels].T)


def _normalise(vectors: Array) -> Array:
    return _divide(vectors, np.linalg.norm(vectors, axis=1, keepdims=True))


def _divide(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 1e-20, denominator, np.inf))
