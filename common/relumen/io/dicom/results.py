"""An MR volume, PET frames or 4D flow as derived series."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.flow_series import COMPONENTS
from relumen.data.frame_timing import FrameTiming
from relumen.data.volume import LPS_TO_RAS, get_axis_directions
from relumen.errors import RelumenError
from relumen.io.dicom import gating, pet, pet_times
from relumen.io.dicom.corrections import get_correction_terms
from relumen.io.dicom.derived import DerivedSeries, compute_display_window, round_decimal_string
from relumen.io.dicom.files import read_decoded_header, read_header
from relumen.io.dicom.images import DicomImage, suppress_dicom_warnings
from relumen.io.dicom.stack import TRIGGER_TIME_KEYWORDS, ImageStack

_CM_S_PER_STEP = 0.05  # the 16-bit range then exceeds the maximum accepted velocity
_FLOW_AXES = {"rl": "right to left", "ap": "front to back", "fh": "feet to head"}
_COPIED_PET_KEYWORDS = ("SUVType", "SeriesDate", "SeriesTime")
_INJECTION_TIMES = ("RadiopharmaceuticalStartDateTime", "RadiopharmaceuticalStopDateTime")
Provenance = Mapping[str, Any]


def write_mr(
    directory: Path, volume: MetaTensor, source: DicomImage, content: str, provenance: Provenance
) -> None:
    """Write an MR volume as a series derived from `source`. `content` goes in its description."""
    voxels = volume.numpy()
    series = DerivedSeries(
        directory,
        source,
        content,
        provenance,
        _create_mr_attributes(source) | compute_display_window(voxels),
    )
    series.append_volume(voxels, volume.affine.numpy(), is_signed=bool(voxels.min() < 0))


def write_pet(
    directory: Path, frames: MetaTensor, source: pet.PetSeries, provenance: Provenance
) -> None:
    """Write (frames, x, y, z) in the grid and units of `source`, with the times needed for SUV."""
    stack = source.stack
    voxels = frames.numpy()
    slice_count = len(stack.frames[0])
    is_signed = bool(voxels.min() < 0)
    is_gated = source.is_gated
    attributes = _create_pet_series_attributes(source, voxels)
    series = DerivedSeries(directory, stack.first, "PET", provenance, attributes)
    for frame_index, (frame, images) in enumerate(zip(voxels, stack.frames, strict=True)):
        slice_attributes = [
            _create_pet_slice_attributes(image, image_index)
            for image_index, image in enumerate(images, start=frame_index * slice_count + 1)
        ]
        if is_gated:
            gates = gating.get_gated_image_attributes(stack, frame_index)
            slice_attributes = [
                values | gate for values, gate in zip(slice_attributes, gates, strict=True)
            ]
        series.append_volume(frame, stack.affine, is_signed, slice_attributes)


def _create_pet_series_attributes(source: pet.PetSeries, voxels: NDArray[Any]) -> dict[str, Any]:
    stack = source.stack
    first = stack.first
    times = pet_times.DecayTimes(None)
    with suppress(RelumenError):  # the runner reports it as the reason for a missing SUV
        times = pet_times.find_decay_times(source.images)
    attributes = {
        "ImageType": ["DERIVED", "PRIMARY"],
        "Units": source.units,
        "CountsSource": "EMISSION",
        "NumberOfSlices": len(stack.frames[0]),
        "CorrectedImage": get_correction_terms(first),
        "DecayCorrection": pet_times.get_decay_correction(first) or "NONE",
        "CollimatorType": None,
        "PatientOrientationCodeSequence": [],
        "PatientGantryRelationshipCodeSequence": [],
        "RadiopharmaceuticalInformationSequence": _read_tracers(first, times.injection_shift),
        **{key: first.values[key] for key in _COPIED_PET_KEYWORDS if key in first.values},
        **compute_display_window(voxels),
    }
    if source.is_gated:
        attributes |= gating.get_gated_series_attributes(stack)
    elif len(voxels) > 1:
        attributes |= {"SeriesType": ["DYNAMIC", "IMAGE"], "NumberOfTimeSlices": len(voxels)}
    else:
        attributes["SeriesType"] = ["STATIC", "IMAGE"]
    if times.reference:
        attributes["SeriesTime"] = f"{times.reference:%H%M%S.%f}"
        if pet_times.get_scan_date(first):  # otherwise the date is from a private attribute
            attributes["SeriesDate"] = f"{times.reference:%Y%m%d}"
    return attributes


@contextmanager
def open_flow_writer(
    prefix: Path,
    source: ImageStack,
    affine: NDArray[np.float64],
    timing: FrameTiming,
    provenance: Provenance,
) -> Iterator[Callable[[int, Mapping[str, NDArray[Any]]], None]]:
    """Yield a function that appends a frame, as cm/s along the patient's axes and as a mask."""
    first = source.first
    to_patient = get_axis_directions(LPS_TO_RAS @ affine)
    shared_attributes = _create_mr_attributes(first) | {
        "ScanOptions": "CG",
        "CardiacNumberOfImages": len(source.frames),
    }
    start_ms = first.get_number(*TRIGGER_TIME_KEYWORDS) or 0
    if timing.is_known:
        shared_attributes["NominalInterval"] = round(1000 * timing.period)
    contents = {
        name: (f"velocity {description}, cm/s", _create_velocity_attributes(direction))
        for (name, description), direction in zip(_FLOW_AXES.items(), np.eye(3), strict=True)
    } | {"mask": ("lumen", {"WindowCenter": 0.5, "WindowWidth": 1})}
    *components, mask = (
        DerivedSeries(
            Path(f"{prefix}_{name}"),
            first,
            content,
            provenance,
            shared_attributes | series_attributes,
            series_index,
        )
        for series_index, (name, (content, series_attributes)) in enumerate(contents.items())
    )

    def write_frame(frame: int, volumes: Mapping[str, NDArray[Any]]) -> None:
        elapsed_ms = 1000 * timing.times[frame] if timing.is_known else 0.0
        trigger_time_ms = round_decimal_string(start_ms + elapsed_ms)
        attributes = {"TriggerTime": trigger_time_ms, "TemporalPositionIdentifier": frame + 1}
        slice_attributes = [attributes] * volumes["mask"].shape[2]
        for series, weights in zip(components, 100 * to_patient, strict=True):
            terms = [
                float(weight) * volumes[name]
                for weight, name in zip(weights, COMPONENTS, strict=True)
            ]
            series.append_volume(
                np.sum(terms, 0),
                affine,
                is_signed=True,
                slice_attributes=slice_attributes,
                slope=_CM_S_PER_STEP,
            )
        mask.append_volume(
            volumes["mask"], affine, is_signed=False, slice_attributes=slice_attributes, slope=1
        )

    yield write_frame


def _create_mr_attributes(source: DicomImage) -> dict[str, Any]:
    with suppress_dicom_warnings():
        position = read_header(source.path).get("PatientPosition")
    repetition_time_ms = echo_time_ms = None
    with suppress(RelumenError):  # both are optional
        repetition_time_ms = source.get_number("RepetitionTime")
        echo_time_ms = source.get_number("EchoTime", "EffectiveEchoTime")
    return {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER"],
        "PatientPosition": position,
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "ScanOptions": None,
        "MRAcquisitionType": None,
        "RepetitionTime": repetition_time_ms and round_decimal_string(repetition_time_ms),
        "EchoTime": echo_time_ms and round_decimal_string(echo_time_ms),
        "EchoTrainLength": None,
        "RescaleType": "US",
    }


def _create_velocity_attributes(direction: NDArray[np.float64]) -> dict[str, Any]:
    from pydicom import Dataset

    encoding = Dataset()
    encoding.VelocityEncodingDirection = direction.tolist()
    return {
        "ImageType": ["DERIVED", "SECONDARY", "VELOCITY MAP"],
        "MRVelocityEncodingSequence": [encoding],
        "RescaleType": "cm/s",
        "WindowCenter": 0,
        "WindowWidth": 200,
    }


def _read_tracers(source: DicomImage, date_shift: timedelta) -> list[Any]:
    with suppress_dicom_warnings():
        header = read_decoded_header(source.path)
        tracers = list(header.get("RadiopharmaceuticalInformationSequence") or [])
        for tracer in tracers:
            tracer.setdefault("RadionuclideCodeSequence", [])
            for keyword in _INJECTION_TIMES if date_shift else ():
                if time := pet_times.parse_datetime(str(tracer.get(keyword) or "")):
                    setattr(tracer, keyword, f"{time + date_shift:%Y%m%d%H%M%S.%f}")
        for tracer in tracers[:1]:
            with suppress(RelumenError):  # an enhanced file has it in MBq
                tracer.RadionuclideTotalDose = round_decimal_string(pet.get_dose_bq(source))
    return tracers


def _create_pet_slice_attributes(image: DicomImage, image_index: int) -> dict[str, Any]:
    start = pet_times.get_acquisition_time(image)
    attributes = {
        "ImageIndex": image_index,
        "AcquisitionDate": start and f"{start:%Y%m%d}",
        "AcquisitionTime": start and f"{start:%H%M%S.%f}",
        "ActualFrameDuration": round(1000 * pet_times.get_duration_s(image)) or None,
        "FrameReferenceTime": round_decimal_string(image.get_number("FrameReferenceTime") or 0),
    }
    if pet_times.get_decay_correction(image) not in ("NONE", ""):
        attributes["DecayFactor"] = round_decimal_string(image.get_number("DecayFactor") or 1)
    return attributes
