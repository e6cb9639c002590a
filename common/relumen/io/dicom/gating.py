"""Gated PET: its detection, the order of its frames, and the attributes of a derived series."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relumen.io.dicom.derived import round_decimal_strings
from relumen.io.dicom.images import DicomImage
from relumen.io.dicom.stack import TRIGGER_TIME_KEYWORDS, ImageStack

_RESPIRATORY_TRIGGER = "NominalRespiratoryTriggerDelayTime"
_ENHANCED_PHASES = (
    _RESPIRATORY_TRIGGER,
    "NominalPercentageOfRespiratoryPhase",
    "NominalCardiacTriggerDelayTime",
    "NominalPercentageOfCardiacPhase",
)
_RR_LIMITS = ("LowRRValue", "HighRRValue")
_OPTIONAL_TEXTS = ("TriggerSourceOrType", "CardiacFramingType", "PVCRejection")
_OPTIONAL_INTEGERS = {
    "SkipBeats": ("SkipBeats",),
    "HeartRate": ("HeartRate",),
    "IntervalsAcquired": ("IntervalsAcquired",),
    "IntervalsRejected": ("IntervalsRejected",),
    "NominalInterval": ("NominalInterval", "RRIntervalTimeNominal", "RespiratoryIntervalTime"),
}


def is_gated(images: Sequence[DicomImage]) -> bool:
    """Return whether a PET series' frames are phases of the cardiac or respiratory cycle."""
    first = images[0]
    if series_type := first.get_text("SeriesType"):
        return series_type.upper().startswith("GATED")
    # Enhanced PET has no SeriesType.
    phases = {image.get_text(*_ENHANCED_PHASES, "TriggerTime") for image in images}
    return len(phases) > 1 or any(kind.endswith("GATED") for kind in first.image_types)


def get_gate_sort_key(image: DicomImage) -> tuple[float, ...]:
    """Return a key that sorts a slice's images by R-R interval, then by time slot."""
    return tuple(
        image.get_number(key) or 0.0 for key in ("ImageIndex", *_RR_LIMITS, *_ENHANCED_PHASES)
    )


def get_gated_series_attributes(stack: ImageStack) -> dict[str, Any]:
    """Return the series-level attributes of a classic PET series with the gates of `stack`."""
    slot_count = _count_time_slots(stack)
    if _has_rr_limits(stack):
        beat_rejection = "Y"
    else:  # Y is valid only with the limits
        beat_rejection = "N" if stack.first.get_text("BeatRejectionFlag") == "N" else ""
    return {
        "SeriesType": ["GATED", "IMAGE"],
        "NumberOfRRIntervals": len(stack.frames) // slot_count,
        "NumberOfTimeSlots": slot_count,
        "BeatRejectionFlag": beat_rejection,
        **{key: stack.first.values[key] for key in _OPTIONAL_TEXTS if key in stack.first.values},
    }


def get_gated_image_attributes(stack: ImageStack, frame_index: int) -> list[dict[str, Any]]:
    """Return the image-level gating attributes of each slice of a frame."""
    integer_sources = dict(_OPTIONAL_INTEGERS)
    if _has_rr_limits(stack):
        integer_sources |= {key: (key,) for key in _RR_LIMITS}
    slot_duration_ms = _estimate_slot_duration_ms(stack)
    slice_attributes = []
    for image in stack.frames[frame_index]:
        times_ms = [_get_trigger_time_ms(image), image.get_number("FrameTime") or slot_duration_ms]
        attributes: dict[str, Any] = dict(
            zip(("TriggerTime", "FrameTime"), round_decimal_strings(times_ms), strict=True)
        )
        for keyword, sources in integer_sources.items():
            if any(source in stack.first.values for source in sources):
                value = image.get_number(*sources)
                attributes[keyword] = None if value is None else round(value)
        slice_attributes.append(attributes)
    return slice_attributes


def _count_time_slots(stack: ImageStack) -> int:
    """Count the slots of one R-R interval. The header's counts may include gates not exported."""
    frame_count = len(stack.frames)
    stated_slot_count = int(stack.first.get_number("NumberOfTimeSlots") or 0)
    if stated_slot_count > 0 and frame_count % stated_slot_count == 0:
        return stated_slot_count
    interval_count = len({frame[0].get_text(*_RR_LIMITS) for frame in stack.frames})
    return frame_count if frame_count % interval_count else frame_count // interval_count


def _has_rr_limits(stack: ImageStack) -> bool:
    return stack.first.get_text("BeatRejectionFlag") != "N" and all(
        key in frame[0].values for frame in stack.frames for key in _RR_LIMITS
    )


def _get_trigger_time_ms(image: DicomImage) -> float:
    return image.get_number(*TRIGGER_TIME_KEYWORDS) or image.get_number(_RESPIRATORY_TRIGGER) or 0.0


def _estimate_slot_duration_ms(stack: ImageStack) -> float:
    """Return the median step between trigger times, or 0 if they are all equal."""
    steps_ms = np.diff([_get_trigger_time_ms(frame[0]) for frame in stack.frames])
    return float(np.median(steps_ms[steps_ms > 0])) if (steps_ms > 0).any() else 0.0
