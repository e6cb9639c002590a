"""From the readouts of one slab to its Cartesian k-space."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from relumen.io.raw.measurement import Encoding, Indices, Measurement
from relumen.physics.mr import repair_spikes

MIN_AVERAGE_COHERENCE = 0.5
LINES_PER_CHUNK = 256


def grid_readouts(
    measurement: Measurement, indices: Indices, encoding: Encoding
) -> tuple[NDArray[np.complex64], int]:
    """Average the readouts `indices` on the grid, without readout oversampling.

    Returns:
        K-space (coils, read, phase, slice), and the number of samples repaired as spikes.
    """
    readouts = measurement.readouts[indices]
    phase_shape = np.array(encoding.grid_shape[1:])
    coordinates = np.column_stack([readouts["line"], readouts["partition"]])
    coordinates = coordinates - np.array(encoding.centres) + phase_shape // 2
    # Lines beyond the grid encode detail that is finer than the image.
    is_inside = ((coordinates >= 0) & (coordinates < phase_shape)).all(1)
    shape = (readouts["coil_count"][0], encoding.image_shape[0], *phase_shape)
    sums = np.zeros(shape, np.complex64)
    counts = np.zeros(shape[1:], np.float32)
    spike_count = 0
    passes = readouts["repetition"].astype(np.int64) << 16 | readouts["average"]
    for pass_index, value in enumerate(np.unique(passes[is_inside])):
        is_selected = is_inside & (passes == value)
        lines, extents = _read_lines(measurement, indices[is_selected], encoding)
        # Removing the oversampling would spread a spike over its whole line.
        spike_count += repair_spikes(lines, coordinates[is_selected])
        lines, extents = _remove_oversampling(lines, extents, encoding.image_shape[0])
        if pass_index:
            lines *= _estimate_phase_correction(lines, coordinates[is_selected], sums)
        for line, extent, (y, z) in zip(lines, extents, coordinates[is_selected], strict=True):
            if line.any():
                sums[:, slice(*extent), y, z] += line[:, slice(*extent)]
                counts[slice(*extent), y, z] += 1
    sums /= np.maximum(counts, 1)
    return sums, spike_count


def _read_lines(
    measurement: Measurement, indices: Indices, encoding: Encoding
) -> tuple[NDArray[np.complex64], NDArray[np.int64]]:
    """Return the centred lines (lines, coils, read), and the range that each has sampled."""
    readouts = measurement.readouts[indices]
    size = encoding.grid_shape[0]
    sample_counts = readouts["sample_count"].astype(np.int64)
    centres = np.where(readouts["centre_sample"] > 0, readouts["centre_sample"], sample_counts // 2)
    shifts = size // 2 - centres
    # A wrong centre must not move samples off the grid.
    max_shifts = size - sample_counts + readouts["discard_post"]
    fitted_shifts = np.clip(shifts, -readouts["discard_pre"], max_shifts)
    shifts = np.where(sample_counts <= size, fitted_shifts, shifts)
    extents = np.column_stack([readouts["discard_pre"], sample_counts - readouts["discard_post"]])
    extents = (extents + shifts[:, None]).clip(0, size)
    lines = np.zeros((len(indices), readouts["coil_count"][0], size), np.complex64)
    for line, samples, shift, (start, stop) in zip(
        lines, measurement.read_samples(indices), shifts, extents, strict=True
    ):
        if start < stop:
            line[:, start:stop] = samples[:, start - shift : stop - shift]
    if encoding.is_conjugated:
        np.conjugate(lines, out=lines)
    return lines, extents


def _remove_oversampling(
    lines: NDArray[np.complex64], extents: NDArray[np.int64], image_size: int
) -> tuple[NDArray[np.complex64], NDArray[np.int64]]:
    """Crop the field of view along the readout to `image_size` voxels, in place."""
    size = lines.shape[2]
    if image_size == size:
        return lines, extents
    first = size // 2 - image_size // 2
    for start in range(0, len(lines), LINES_PER_CHUNK):
        chunk = lines[start : start + LINES_PER_CHUNK]
        profiles = fft.fftshift(fft.ifft(fft.ifftshift(chunk, 2), norm="ortho"), 2)
        profiles = fft.ifftshift(profiles[..., first : first + image_size], 2)
        chunk[..., :image_size] = fft.fftshift(fft.fft(profiles, norm="ortho"), 2)
    extents = image_size // 2 - (size // 2 - extents) * image_size // size
    return lines[..., :image_size], extents.clip(0, image_size)


def _estimate_phase_correction(
    lines: NDArray[np.complex64], coordinates: NDArray[np.int64], sums: NDArray[np.complex64]
) -> complex:
    """Return the unit factor that undoes the phase drift of `lines` from the earlier averages."""
    products = np.zeros(3, np.complex128)
    for line, (y, z) in zip(lines, coordinates, strict=True):
        earlier = sums[:, :, y, z].astype(np.complex128)
        if earlier.any():
            pairs = ((line, earlier), (line, line.astype(np.complex128)), (earlier, earlier))
            products += [np.vdot(*pair) for pair in pairs]
    is_coherent = abs(products[0]) > MIN_AVERAGE_COHERENCE * np.sqrt(abs(products[1] * products[2]))
    return complex(np.sign(products[0])) if is_coherent else 1
