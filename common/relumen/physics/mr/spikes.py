"""Detection and repair of spikes: k-space samples that a discharge has overwritten."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

MIN_ENERGY_RATIO = 10.0
MIN_PEAK_CONTRAST = 10.0
MAX_SIDEBAND_RATIO = 0.3  # a grating's peak has at most a quarter of the centre's energy
MIN_LINE_COUNT = 8
RIDGE_STEP = 4
CENTRAL_RADIUS = 2.5
PEAK_ENERGY_FRACTION = 0.05
MAX_SPIKE_COUNT = 2000
SOURCE_SAMPLE_COUNT = 6
TRAINING_LINE_COUNT = 32
TIKHONOV_WEIGHT = 1e-3
AXIS_PENALTY = 1e6  # a distance that confines a neighbour search to one row or column

type Lines = NDArray[np.complex64]
type Coordinates = NDArray[np.integer]


def repair_spikes(lines: Lines, coordinates: Coordinates) -> int:
    """Replace spikes in place, and return the number of replaced samples.

    Args:
        lines: Readouts, (lines, coils, read).
        coordinates: Their indices along the two phase-encoded axes, (lines, 2).
    """
    energy = _compute_energy(lines.swapaxes(0, 1))
    is_spike = _detect_spikes(energy, coordinates)
    _replace_spikes(lines, coordinates, is_spike)
    return int(is_spike.sum())


def repair_gridded_spikes(kspace: NDArray[np.complex64]) -> tuple[NDArray[np.complex64], int]:
    """Return k-space (coils, read, phase, slice), copied if it had spikes, and their number."""
    energy = _compute_energy(kspace)
    coordinates = np.argwhere(energy.any(0))
    is_spike = _detect_spikes(np.ascontiguousarray(energy[:, *coordinates.T].T), coordinates)
    if not is_spike.any():
        return kspace, 0
    repaired = kspace.copy()
    lines = np.moveaxis(repaired[:, :, *coordinates.T], 2, 0)
    _replace_spikes(lines, coordinates, is_spike)
    repaired[:, :, *coordinates.T] = np.moveaxis(lines, 0, 2)
    return repaired, int(is_spike.sum())


def _compute_energy(coils: NDArray[np.complex64]) -> NDArray[np.float64]:
    energy = np.zeros(coils.shape[1:])
    for coil in coils:
        energy += np.square(abs(coil), dtype=np.float64)
    return energy


def _detect_spikes(energy: NDArray[np.float64], coordinates: Coordinates) -> NDArray[np.bool_]:
    """Flag the samples of `energy` (lines, read) that are too isolated to be anatomy.

    Anatomy spreads over neighbouring lines, along the axes of k-space, and to the point that is
    opposite about the centre. A spike does none of these.
    """
    is_spike = np.zeros(energy.shape, bool)
    is_sampled = energy.any(1)
    if is_sampled.sum() < MIN_LINE_COUNT or not np.isfinite(energy).all():
        return is_spike
    energy = energy[is_sampled]
    coordinates = coordinates[is_sampled]
    envelope = ndimage.maximum_filter1d(energy, 3, axis=1, mode="wrap")
    envelope = np.vstack([envelope, np.zeros(energy.shape[1])])  # for an absent neighbour
    neighbour_energy, robust_energy = _compute_neighbour_energies(envelope, coordinates)
    if robust_energy.max() < MIN_PEAK_CONTRAST * np.median(robust_energy):
        return is_spike  # the anatomy itself is in isolated samples, as for a uniform image
    is_central = _mask_peak(robust_energy, coordinates)
    is_outlier = (
        (energy > MIN_ENERGY_RATIO * neighbour_energy) & (neighbour_energy > 0) & ~is_central
    )
    line_indices, sample_indices = np.nonzero(is_outlier)
    if not len(line_indices):
        return is_spike
    centre_line, centre_sample = np.unravel_index(np.argmax(energy * is_central), energy.shape)
    opposite_coordinates = 2 * coordinates[centre_line] - coordinates[line_indices]
    opposite_lines = KDTree(coordinates).query(opposite_coordinates, 3, distance_upper_bound=2)[1]
    opposite_samples = (2 * centre_sample - sample_indices) % energy.shape[1]
    opposite_energy = envelope[opposite_lines, opposite_samples[:, None]].max(1)
    # An object that fills both phase-encoded axes has its slowly decaying signal in one line.
    outer_samples = sample_indices + RIDGE_STEP * np.sign(sample_indices - centre_sample)
    ridge_energy = envelope[centre_line, outer_samples % energy.shape[1]]
    opposite_energy = np.maximum(opposite_energy, ridge_energy * (line_indices == centre_line))
    max_anatomy_energy = np.minimum(
        MIN_ENERGY_RATIO * opposite_energy, MAX_SIDEBAND_RATIO * energy[centre_line, centre_sample]
    )
    candidate_energy = energy[line_indices, sample_indices]
    accepted = np.flatnonzero(candidate_energy > max_anatomy_energy)
    accepted = accepted[np.argsort(-candidate_energy[accepted])[:MAX_SPIKE_COUNT]]
    is_spike[np.flatnonzero(is_sampled)[line_indices[accepted]], sample_indices[accepted]] = True
    return is_spike


def _compute_neighbour_energies(
    envelope: NDArray[np.float64], coordinates: Coordinates
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the second and third largest of the neighbouring lines; the largest may be a spike."""
    first = second = third = np.zeros_like(envelope[:-1])
    for indices in _find_neighbours(coordinates).T:
        values = envelope[indices]
        third = np.maximum(third, np.minimum(second, values))
        second = np.maximum(second, np.minimum(first, values))
        first = np.maximum(first, values)
    return second, third


def _mask_peak(energy: NDArray[np.float64], coordinates: Coordinates) -> NDArray[np.bool_]:
    """Mask the surroundings of the peak of k-space, which can be as isolated as a spike."""
    weights = energy * (energy >= PEAK_ENERGY_FRACTION * energy.max())
    centre_line = np.average(coordinates, axis=0, weights=weights.sum(1))
    samples = np.arange(energy.shape[1])
    centre_sample = np.average(samples, weights=weights.sum(0))
    distances = abs(coordinates - centre_line).max(1)
    is_central_line = distances <= max(CENTRAL_RADIUS, np.partition(distances, 2)[2])
    return np.outer(is_central_line, abs(samples - centre_sample) <= CENTRAL_RADIUS)


def _find_neighbours(coordinates: Coordinates) -> NDArray[np.intp]:
    """Return each line's nearest others: overall, in its row and in its column.

    The index `len(coordinates)` stands for no line.
    """
    count = len(coordinates)
    groups = []
    for scales in ((1, 1), (1, AXIS_PENALTY), (AXIS_PENALTY, 1)):
        points = coordinates * np.array(scales, float)
        groups.append(KDTree(points).query(points, 5, distance_upper_bound=AXIS_PENALTY / 2)[1])
    neighbours = np.sort(np.hstack(groups), axis=1)
    neighbours[:, 1:][np.diff(neighbours, axis=1) == 0] = count
    neighbours[neighbours == np.arange(count)[:, None]] = count
    return neighbours


def _replace_spikes(lines: Lines, coordinates: Coordinates, is_spike: NDArray[np.bool_]) -> None:
    """Predict each spike from its line's nearest valid samples, by a kernel fitted to other lines.

    A line that is mostly spikes becomes zero, which marks it as not sampled.
    """
    spiked_lines = np.flatnonzero(is_spike.any(1))
    for line_index in spiked_lines:
        lines[line_index][:, is_spike[line_index]] = 0
    for line_index in spiked_lines:
        line = lines[line_index]
        valid_samples = np.flatnonzero(line.any(0))
        if len(valid_samples) < is_spike[line_index].sum():
            line[:] = 0
            continue
        distances = np.linalg.norm(coordinates - coordinates[line_index], axis=1)
        training = lines[np.argsort(distances)[1 : TRAINING_LINE_COUNT + 1]].astype(np.complex128)
        for sample in np.flatnonzero(is_spike[line_index]):
            sources = valid_samples[np.argsort(abs(valid_samples - sample))[:SOURCE_SAMPLE_COUNT]]
            kernel = _fit_kernel(training, sources - sample)
            line[:, sample] = line[:, sources].T.ravel() @ kernel


def _fit_kernel(
    training: NDArray[np.complex128], offsets: NDArray[np.intp]
) -> NDArray[np.complex128]:
    """Fit the (offsets x coils, coils) matrix that predicts a sample from those at `offsets`."""
    coil_count = training.shape[1]
    windows = np.concatenate([np.roll(training, -offset, 2) for offset in (0, *offsets)], 1)
    rows = windows.swapaxes(1, 2).reshape(-1, windows.shape[1])
    rows = rows[:: len(rows) // (20 * rows.shape[1]) + 1]
    gram = rows.conj().T @ rows
    system = gram[coil_count:, coil_count:]
    ridge = TIKHONOV_WEIGHT * system.diagonal().real.mean() + np.finfo(float).tiny
    kernel = np.linalg.solve(system + ridge * np.eye(len(system)), gram[coil_count:, :coil_count])
    return np.asarray(kernel, np.complex128)
