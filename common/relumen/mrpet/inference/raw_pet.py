"""Reading and validating a case's sinograms and corrections as one `PetAcquisition`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relumen.data.sinogram import ADDITIVE, ATTENUATION, NORMALISATION, Scanner, Sinogram
from relumen.errors import RelumenError, prefix_errors
from relumen.io.interfile import read_interfile
from relumen.mrpet.data.pet_acquisition import PetAcquisition, validate_attenuation
from relumen.mrpet.inference.case_json import CaseMetadata
from relumen.mrpet.inference.sinogram_files import EMISSION, HeaderSeries, find_sinogram_files

_MAX_DURATION_RATIO = 1.05  # between frames that share one additive term


def read_raw_pet(paths: Sequence[Path], metadata: CaseMetadata) -> PetAcquisition:
    """Read the emission data and corrections among `paths`. `metadata` overrides the headers."""
    terms = find_sinogram_files(paths)
    emission = terms.pop(EMISSION)
    sinogram = _read_series(emission)
    for name in sinogram.applied_corrections:
        if name in terms:
            raise RelumenError(
                f"{terms[name].paths[0]}: would be applied twice, since `applied corrections` in "
                f"{emission.paths[0].name} includes the {name} correction"
            )
    durations_s = metadata.frame_durations_s
    if durations_s is None:
        durations_s = sinogram.durations_s

    corrections = {}
    for name, series in terms.items():
        term = _read_series(series)
        with prefix_errors(series.paths[0]):
            values = _select_bins(term, sinogram.scanner, emission.paths[0].name)
            if name == ADDITIVE:
                _validate_frame_indices(series, emission)
                _validate_additive(values, len(sinogram.counts), durations_s)
            else:
                values = _get_single_frame(values)
            if name == ATTENUATION:
                validate_attenuation(values)
        corrections[name] = values
    is_gated = sinogram.is_gated or emission.is_gated
    return PetAcquisition(
        sinogram,
        attenuation=corrections.get(ATTENUATION),
        normalisation=corrections.get(NORMALISATION),
        additive=corrections.get(ADDITIVE),
        known_affine=metadata.pet_affine,
        durations_s=durations_s,
        calibration=metadata.pet_calibration,
        tracer=metadata.tracer,
        is_gated=is_gated if metadata.gated is None else metadata.gated,
    )


def _read_series(series: HeaderSeries) -> Sinogram:
    """Read one file, or stack files of one frame each."""
    first = read_interfile(series.paths[0])
    if len(series.paths) == 1:
        return first
    counts = np.empty((len(series.paths), *first.scanner.shape), np.float32)
    durations_s = np.zeros(len(series.paths))
    for frame_index, path in enumerate(series.paths):
        frame = read_interfile(path) if frame_index else first
        if len(frame.counts) != 1:
            raise RelumenError(f"{path}: is named as one frame, but has {len(frame.counts)}")
        for field in ("scanner", "ras_signs", "applied_corrections"):
            if getattr(frame, field) != getattr(first, field):
                raise RelumenError(
                    f"{path}: differs from {series.paths[0].name} in its geometry, patient "
                    "position or `applied corrections`"
                )
        counts[frame_index] = frame.counts[0]
        durations_s[frame_index] = 0 if frame.durations_s is None else frame.durations_s[0]
    return replace(first, counts=counts, durations_s=durations_s if durations_s.all() else None)


def _select_bins(term: Sinogram, scanner: Scanner, emission_name: str) -> NDArray[np.float32]:
    """Return the values of `term` in the segments of `scanner`, of which it may have more."""
    slices = term.scanner.segment_slices
    if term.scanner.shape[1:] != scanner.shape[1:] or not slices.keys() >= set(scanner.segments):
        raise RelumenError(f"has other segments, views or bins than {emission_name}")
    if not math.isclose(term.scanner.bin_mm or 0, scanner.bin_mm or 0, rel_tol=0.01):
        raise RelumenError(f"differs from {emission_name} in arc correction or bin size")
    if term.scanner.segments == scanner.segments:
        return term.counts
    return np.concatenate([term.counts[:, slices[segment]] for segment in scanner.segments], 1)


def _get_single_frame(values: NDArray[np.float32]) -> NDArray[np.float32]:
    if not all(np.array_equal(frame, values[0], equal_nan=True) for frame in values[1:]):
        raise RelumenError(f"has {len(values)} frames that differ; only 1 is supported")
    factors: NDArray[np.float32] = values[0].copy() if len(values) > 1 else values[0]
    return factors


def _validate_frame_indices(additive: HeaderSeries, emission: HeaderSeries) -> None:
    if all(additive.indices) and all(emission.indices) and additive.indices != emission.indices:
        raise RelumenError(
            f"the additive files, up to {additive.paths[-1].name}, are of other frames than "
            f"{emission.paths[0].name} to {emission.paths[-1].name}"
        )


def _validate_additive(
    values: NDArray[np.float32], frame_count: int, durations_s: NDArray[np.float64] | None
) -> None:
    if len(values) not in (1, frame_count):
        raise RelumenError(f"has {len(values)} frames, expected 1 or {frame_count}")
    if not np.isfinite(values).all():
        raise RelumenError("has values that are not finite")
    if len(values) == frame_count or durations_s is None or not values.any():
        return
    if (durations_s > _MAX_DURATION_RATIO * durations_s.min(initial=np.inf)).any():
        raise RelumenError(
            "has 1 frame, which cannot be the scatter and randoms of frames of "
            f"{durations_s.min():g} to {durations_s.max():g} s; give one for each frame"
        )
