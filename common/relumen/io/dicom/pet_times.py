"""The times of a PET series: injection, acquisition and the reference of its decay correction.

Anonymisers shift the standard dates by whole days, and often miss the vendors' private copies.
The times returned here are in the calendar of the standard dates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from relumen.errors import RelumenError
from relumen.io.dicom.images import DECAY_TIME_TAGS, DicomImage, suppress_dicom_warnings

_DAY = timedelta(days=1)
_MIN_UPTAKE_TIME = timedelta(hours=-1)  # a dynamic scan may start before the injection
_MAX_HALF_LIVES = 20
_MAX_TYPICAL_HALF_LIVES = 6
_CLOCK_TOLERANCE = timedelta(minutes=1)


@dataclass(frozen=True)
class DecayTimes:
    """The times that a series' decay correction and SUV depend on.

    Args:
        reference: The time that values are corrected to, if DecayCorrection is START.
        injection_shift: Whole days to add to the radiopharmaceutical's dates, if anonymisation
            missed them together with the private date.
    """

    reference: datetime | None
    injection_shift: timedelta = timedelta()


def find_decay_times(images: Sequence[DicomImage]) -> DecayTimes:
    """Find the decay reference: the stated time if it fits the scan, or else the scan's start."""
    first = images[0]
    keys: tuple[str | int, ...] = ("DecayCorrectionDateTime", *DECAY_TIME_TAGS)
    stated = next(filter(None, (parse_datetime(first.get_text(key)) for key in keys)), None)
    reference = None
    shift = timedelta()
    if stated:
        reference, shift = _align_stated_time(stated, images)
    if get_decay_correction(first) != "START":
        return DecayTimes(None, shift)
    return DecayTimes(reference or _infer_scan_start(images), shift)


def compute_remaining_fraction(image: DicomImage, times: DecayTimes) -> float:
    """Compute the fraction of the dose that remains at the time that the values refer to."""
    correction = get_decay_correction(image)
    if correction == "ADMIN":
        return 1.0
    reference = times.reference
    if correction == "NONE" and (reference := get_acquisition_time(image)):
        reference += timedelta(seconds=_compute_mean_activity_offset_s(image))
    if reference is None:
        raise RelumenError("its decay correction has no reference time")
    injection = _get_injection_time(image, reference)
    if injection is None:
        raise RelumenError("it has no RadiopharmaceuticalStartTime")
    uptake_time = reference - (injection + times.injection_shift)
    half_life_s = image.require_positive("RadionuclideHalfLife")
    if not _is_plausible_uptake_time(uptake_time, half_life_s, _MAX_HALF_LIVES):
        raise RelumenError("its injection time and its scan time are inconsistent")
    return float(0.5 ** (uptake_time.total_seconds() / half_life_s))


def get_decay_correction(image: DicomImage) -> str:
    """Return DecayCorrection, or its equivalent for an enhanced image."""
    enhanced = {"YES": "START", "NO": "NONE"}.get(image.get_text("DecayCorrected"), "")
    return image.get_text("DecayCorrection") or enhanced


def get_acquisition_time(image: DicomImage) -> datetime | None:
    """Return the start of the image's acquisition, if the header states it."""
    enhanced = parse_datetime(image.get_text("FrameAcquisitionDateTime"))
    return enhanced or parse_datetime(get_scan_date(image), image.get_text("AcquisitionTime"))


def get_scan_date(image: DicomImage) -> str:
    """Return the scan's date from the standard attributes, or "" if they were all emptied."""
    keys = ("FrameAcquisitionDateTime", "AcquisitionDate", "SeriesDate", "StudyDate")
    return image.get_text(*keys)[: len("YYYYMMDD")]


def get_duration_s(image: DicomImage) -> float:
    """Return the frame's duration, or 0 if the header has none."""
    return (image.get_number("ActualFrameDuration", "FrameAcquisitionDuration") or 0) / 1000


def parse_datetime(*components: str) -> datetime | None:
    """Parse a DA and a TM, or one DT. A study's times share their zone, so that is dropped."""
    from pydicom.valuerep import DT

    text = "".join(components).replace(":", "")
    if not all(components) or len(text) < len("YYYYMMDDHH"):
        return None
    try:
        with suppress_dicom_warnings():
            parsed = DT(text)
    except ValueError:
        return None
    return datetime.combine(parsed.date(), parsed.time())


def _align_stated_time(
    stated: datetime, images: Sequence[DicomImage]
) -> tuple[datetime | None, timedelta]:
    """Move `stated` to the scan's date.

    Returns:
        The aligned time, or None if its time of day does not fit the scan either, and
        `DecayTimes.injection_shift`.
    """
    first = images[0]
    starts = [start for image in images if (start := get_acquisition_time(image))]
    scan_start = (
        min(starts, default=None)
        or _get_series_time(first)
        or parse_datetime(get_scan_date(first), f"{stated:%H%M%S}")
    )
    if scan_start is None or not (shift := round((scan_start - stated) / _DAY) * _DAY):
        return stated, timedelta()
    injection_shift = _find_injection_shift(first, scan_start, shift)
    injection = _get_injection_time(first, scan_start) or scan_start + _MIN_UPTAKE_TIME
    earliest = min(injection + injection_shift, scan_start) - _CLOCK_TOLERANCE
    scan_end = max(starts, default=scan_start) + timedelta(seconds=get_duration_s(images[-1]))
    # Enhanced PET may be corrected to the injection, which is days earlier for zirconium-89.
    is_standard = "DecayCorrectionDateTime" in first.values
    candidates = [stated, stated + shift] if is_standard else [stated + shift]
    matches = (time for time in candidates if earliest <= time <= scan_end + _CLOCK_TOLERANCE)
    return next(matches, None), injection_shift


def _find_injection_shift(image: DicomImage, scan_start: datetime, shift: timedelta) -> timedelta:
    """Return `shift` if the injection's date fits the scan only after it, and else zero."""
    injection = parse_datetime(image.get_text("RadiopharmaceuticalStartDateTime"))
    half_life_s = image.get_number("RadionuclideHalfLife") or 0
    if injection is None:
        return timedelta()
    uptake_time = scan_start - injection
    if _is_plausible_uptake_time(uptake_time, half_life_s, _MAX_TYPICAL_HALF_LIVES):
        return timedelta()
    is_unshifted = _is_plausible_uptake_time(
        uptake_time - shift, half_life_s, _MAX_TYPICAL_HALF_LIVES
    )
    return shift if is_unshifted else timedelta()


def _is_plausible_uptake_time(time: timedelta, half_life_s: float, max_half_lives: int) -> bool:
    return time >= _MIN_UPTAKE_TIME and time.total_seconds() <= max_half_lives * half_life_s


def _infer_scan_start(images: Sequence[DicomImage]) -> datetime | None:
    series_time = _get_series_time(images[0])
    starts = [(start, image) for image in images if (start := get_acquisition_time(image))]
    start, image = min(starts, key=lambda pair: pair[0], default=(None, images[0]))
    if start is None or (series_time and series_time <= start + timedelta(seconds=1)):
        return series_time
    # Processing has moved the series time. GE counts to a frame's start, others to its mean.
    if (reference_ms := image.get_number("FrameReferenceTime")) is None:
        return None
    is_ge = image.get_text("Manufacturer").upper().startswith("GE")
    offset_s = 0.0 if is_ge else _compute_mean_activity_offset_s(image)
    return start + timedelta(seconds=offset_s - reference_ms / 1000)


def _get_series_time(image: DicomImage) -> datetime | None:
    return parse_datetime(image.get_text("SeriesDate"), image.get_text("SeriesTime"))


def _get_injection_time(image: DicomImage, scan_time: datetime) -> datetime | None:
    """Return the injection's time. Without a date, it is on the day of `scan_time` or before."""
    if injection := parse_datetime(image.get_text("RadiopharmaceuticalStartDateTime")):
        return injection
    injection = parse_datetime(
        f"{scan_time:%Y%m%d}", image.get_text("RadiopharmaceuticalStartTime")
    )
    if injection and scan_time - injection < _MIN_UPTAKE_TIME:  # before midnight
        return injection - _DAY
    return injection


def _compute_mean_activity_offset_s(image: DicomImage) -> float:
    """Compute the time from the frame's start at which the activity equals the frame's mean."""
    rate = math.log(2) / image.require_positive("RadionuclideHalfLife")
    if not (decay := rate * get_duration_s(image)) > 0:
        raise RelumenError("it has no ActualFrameDuration")
    return math.log(decay / -math.expm1(-decay)) / rate
