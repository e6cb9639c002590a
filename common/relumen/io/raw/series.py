"""From a file's measurements to a series: validation, and the readouts of each frame and slab."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from relumen.data.kspace import RawMr, RawMrSeries, check_size
from relumen.errors import RelumenError, prefix_errors
from relumen.io.raw.geometry import compute_stack_geometry
from relumen.io.raw.gridding import grid_readouts
from relumen.io.raw.measurement import Encoding, Indices, Measurement, ReadoutKind, Readouts

MAX_SPARSITY = 1000  # grid points per sample, far beyond any acceleration
MAX_EXTRA_LINES = 2  # acceleration rounds the line count up
MIN_CALIBRATION_LINES = 8
MIN_NOISE_SAMPLES_PER_COIL = 10
PHASE_COUNTERS = ("line", "partition")


def select_measurement(measurements: Mapping[str, Measurement]) -> str:
    """Return the last measurement with imaging readouts, since adjustments precede the scan."""
    sizes = _count_imaging_samples(measurements)
    if not sizes:
        raise RelumenError("holds no imaging readouts")
    return list(sizes)[-1]


def assemble_series(
    measurements: Mapping[str, Measurement], encoding: Encoding, is_compressed: bool = False
) -> RawMrSeries:
    """Validate the selected measurement, whose grid is `encoding`, and index its slabs.

    Args:
        measurements: The file's measurements, in the order of their acquisition.
        encoding: The encoding of the measurement that `select_measurement` returns.
        is_compressed: Whether the file may be smaller than its samples.
    """
    path = next(iter(measurements.values())).path
    with prefix_errors(path):
        name = select_measurement(measurements)
        measurement = measurements[name]
        readouts = measurement.readouts
        imaging_indices = measurement.find_readouts(ReadoutKind.IMAGING)
        coil_count = int(np.bincount(readouts["coil_count"][imaging_indices]).argmax())
        # Readouts with another channel count are from another coil, such as the body coil.
        readouts["kind"][readouts["coil_count"] != coil_count] = ReadoutKind.IGNORED
        imaging = readouts[measurement.find_readouts(ReadoutKind.IMAGING)]
        _check_readouts(imaging, encoding)
        geometry = compute_stack_geometry(imaging, encoding)
        repetitions = _list_repetitions(imaging, geometry.slice_counters)
    check_size(coil_count, (encoding.image_shape[0], *encoding.grid_shape[1:]), path)
    sample_count = int(imaging["sample_count"].sum(dtype=np.int64))
    grid_size = math.prod(encoding.grid_shape) * len(repetitions) * len(geometry.slice_counters)
    exceeds_file = not is_compressed and 8 * coil_count * sample_count > path.stat().st_size
    if exceeds_file or grid_size > MAX_SPARSITY * sample_count:
        raise RelumenError(
            f"{path}: declares a matrix of {encoding.grid_shape}, far more than it holds"
        )
    earlier_measurements = list(measurements.values())[: list(measurements).index(name) + 1]
    loader = SlabLoader(
        measurement,
        _fit_centres(encoding, imaging),
        repetitions,
        geometry.slice_counters,
        _read_noise(earlier_measurements, coil_count, encoding.is_conjugated),
    )
    return RawMrSeries(
        loader.load_slab,
        len(repetitions),
        encoding.image_shape[2],
        geometry.slab_offsets,
        geometry.affine,
        geometry.in_scanner,
        measurement_sizes=_count_imaging_samples(measurements),
    )


@dataclass(frozen=True)
class SlabLoader:
    """Reads slabs. `repetitions` and `slice_counters` hold each frame's and slab's counter."""

    measurement: Measurement
    encoding: Encoding
    repetitions: list[int]
    slice_counters: list[int]
    noise: NDArray[np.complex64] | None

    def load_slab(self, frame_index: int, slab_index: int) -> RawMr:
        readouts = self.measurement.readouts
        indices, reference_indices = self._select_readouts(
            self.repetitions[frame_index], self.slice_counters[slab_index]
        )
        kspace, spike_count = grid_readouts(self.measurement, indices, self.encoding)
        reference = None
        if len(reference_indices):
            encoding = self.encoding
            if (readouts["kind"][reference_indices] == ReadoutKind.CALIBRATION).all():
                encoding = _centre_on_readouts(encoding, readouts[reference_indices])
            reference = grid_readouts(self.measurement, reference_indices, encoding)[0]
        return RawMr(
            kspace,
            self.encoding.image_shape,
            np.eye(4),
            in_scanner=False,
            noise=self.noise,
            reference=reference,
            spike_count=spike_count,
        )

    def _select_readouts(self, repetition: int, slice_counter: int) -> tuple[Indices, Indices]:
        """Return the readouts of the image, and those of its calibration if they are others."""
        readouts = self.measurement.readouts
        is_in_slab = readouts["slice"] == slice_counter
        imaging = np.flatnonzero(is_in_slab & (readouts["kind"] == ReadoutKind.IMAGING))
        calibration = np.flatnonzero(is_in_slab & (readouts["kind"] == ReadoutKind.CALIBRATION))
        nearest_first = sorted(self.repetitions, key=lambda other: abs(other - repetition))

        def filter_repetition(indices: Indices, value: int) -> Indices:
            return np.compress(readouts["repetition"][indices] == value, indices)

        if len(calibration):
            distances = abs(readouts["repetition"][calibration] - repetition)
            nearest = int(readouts["repetition"][calibration[distances.argmin()]])
            reference = filter_repetition(calibration, nearest)
            concurrent = filter_repetition(imaging, nearest)
            if _is_separate_scan(readouts[reference], readouts[concurrent], self.encoding):
                first_contrast = (
                    readouts["contrast"][reference] == readouts["contrast"][reference[0]]
                )
                return filter_repetition(imaging, repetition), reference[first_contrast]
        indices = np.union1d(imaging, calibration)
        frame_indices = filter_repetition(indices, repetition)
        no_indices = indices[:0]
        for other in nearest_first:
            candidates = filter_repetition(indices, other)
            if _has_calibration_region(readouts[candidates], self.encoding):
                return frame_indices, no_indices if other == repetition else candidates
        # Time-interleaved frames sample the centre only together.
        return frame_indices, indices if len(self.repetitions) > 1 else no_indices


def _is_separate_scan(calibration: Readouts, imaging: Readouts, encoding: Encoding) -> bool:
    """Return whether calibration-only lines are a separate scan, whose contrast may differ.

    Embedded ones fill the gaps between imaging lines, whatever the header declares.
    """
    lines = _get_line_keys(calibration)
    if not len(imaging) or np.isin(lines, _get_line_keys(imaging)).any():
        return True
    is_contiguous = len(lines) == math.prod(np.ptp(calibration[n]) + 1 for n in PHASE_COUNTERS)
    has_other_contrast = not np.isin(calibration["contrast"], imaging["contrast"]).any()
    return is_contiguous and (encoding.has_separate_calibration or has_other_contrast)


def _has_calibration_region(readouts: Readouts, encoding: Encoding) -> bool:
    is_central = np.ones(len(readouts), bool)
    expected_count = 1
    for name, centre, size in zip(
        PHASE_COUNTERS, encoding.centres, encoding.grid_shape[1:], strict=True
    ):
        width = min(size, MIN_CALIBRATION_LINES)
        offsets = readouts[name] - centre + width // 2
        is_central &= (offsets >= 0) & (offsets < width)
        expected_count *= width
    return len(_get_line_keys(readouts[is_central])) == expected_count


def _get_line_keys(readouts: Readouts) -> NDArray[np.int64]:
    return np.unique(readouts["line"].astype(np.int64) << 32 | readouts["partition"])


def _check_readouts(imaging: Readouts, encoding: Encoding) -> None:
    for counter in ("contrast", "phase", "set"):
        if (count := len(np.unique(imaging[counter]))) > 1:
            raise RelumenError(f"has {count} values of `{counter}`; give a file for each")
    if imaging["is_reversed"].any():
        raise RelumenError("has reversed readouts, as echo-planar scans do; those are not read")
    sample_counts = imaging["sample_count"] - imaging["discard_pre"] - imaging["discard_post"]
    spans = [sample_counts.max(), *(np.ptp(imaging[name]) + 1 for name in PHASE_COUNTERS)]
    for axis, span, size in zip("xyz", spans, encoding.declared_shape, strict=True):
        if span > size + MAX_EXTRA_LINES * (size > 1) or span == 1 < size:
            raise RelumenError(
                f"its encoded matrix is {size} along {axis}, but its data spans {span}"
            )


def _list_repetitions(imaging: Readouts, slice_counters: list[int]) -> list[int]:
    pairs = np.unique(np.column_stack([imaging["repetition"], imaging["slice"]]), axis=0)
    repetitions, slab_counts = np.unique(pairs[:, 0], return_counts=True)
    if slab_counts.min() < len(slice_counters):
        raise RelumenError(
            f"repetition {repetitions[slab_counts.argmin()]} has only {slab_counts.min()} of the "
            f"{len(slice_counters)} slices"
        )
    return [int(repetition) for repetition in repetitions]


def _fit_centres(encoding: Encoding, imaging: Readouts) -> Encoding:
    """Move a declared centre that would put lines off the grid. Preprocessing finds the peak."""
    centres = list(encoding.centres)
    for axis, name in enumerate(PHASE_COUNTERS):
        size = encoding.grid_shape[axis + 1]
        if encoding.declared_shape[axis + 1] <= size:
            min_centre = imaging[name].max() + size // 2 + 1 - size
            centres[axis] = int(np.clip(centres[axis], min_centre, imaging[name].min() + size // 2))
    return replace(encoding, centres=tuple(centres))


def _centre_on_readouts(encoding: Encoding, calibration: Readouts) -> Encoding:
    """Centre a calibration scan that counts its lines from 0, and not as the image does."""
    centres = list(encoding.centres)
    for axis, name in enumerate(PHASE_COUNTERS):
        first = int(calibration[name].min())
        stop = int(calibration[name].max()) + 1
        margin = min(MIN_CALIBRATION_LINES, stop - first) // 2
        if not first + margin <= centres[axis] <= stop - margin:
            centres[axis] = (first + stop) // 2
    return replace(encoding, centres=tuple(centres))


def _read_noise(
    measurements: list[Measurement], coil_count: int, is_conjugated: bool
) -> NDArray[np.complex64] | None:
    """Return the (coils, samples) of the last noise scan that determines their covariance."""
    for measurement in reversed(measurements):
        readouts = measurement.readouts
        indices = measurement.find_readouts(ReadoutKind.NOISE)
        indices = indices[readouts["coil_count"][indices] == coil_count]
        if readouts["sample_count"][indices].sum() >= MIN_NOISE_SAMPLES_PER_COIL * coil_count:
            noise = np.hstack(list(measurement.read_samples(indices)))
            if np.isfinite(noise).all():
                return noise.conj() if is_conjugated else noise
    return None


def _count_imaging_samples(measurements: Mapping[str, Measurement]) -> dict[str, int]:
    sizes = {}
    for name, measurement in measurements.items():
        imaging = measurement.readouts[measurement.find_readouts(ReadoutKind.IMAGING)]
        if sample_count := int(imaging["sample_count"].sum(dtype=np.int64)):
            sizes[name] = sample_count
    return sizes
