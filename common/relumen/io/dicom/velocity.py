"""The encoding of a phase-contrast image, from standard attributes and vendor conventions."""

import re

import numpy as np
from numpy.typing import NDArray

from relumen.data.flow_series import M_S_PER_UNIT
from relumen.io.dicom.images import (
    GE_COLLAPSE_FLAG,
    GE_VENC,
    PHILIPS_PC_VELOCITY,
    PHILIPS_SCANNING_SEQUENCE,
    SIEMENS_FLOW_TAGS,
    DicomImage,
)

# Each runs from its first letter to its second, in the patient's LPS axes.
_FORWARD_DIRECTIONS = {"rl": (1, 0, 0), "ap": (0, 1, 0), "fh": (0, 0, 1), "is": (0, 0, 1)}
NAMED_DIRECTIONS = {
    name[::sign]: sign * np.array(vector, float)
    for name, vector in _FORWARD_DIRECTIONS.items()
    for sign in (1, -1)
}
_DIRECTION_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(NAMED_DIRECTIONS)})(?![a-z])")
_SIEMENS_VENC_PATTERN = re.compile(r"(?:^|[_\\])v(\d+)([a-z_]*)")
_SIEMENS_HALF_RANGE = 2048
_PHILIPS_VENC_CM_S = (5, 1500)  # an intercept outside this range indicates a phase image
# GE's names are axes, along which positive values point left, posterior and superior.
_GE_NAMES = {"lr": "rl", "si": "fh"}
_GE_FLAG_DIRECTIONS = {3: "rl", 4: "ap", 5: "fh", 9: "rl", 10: "ap", 11: "fh"}
_GE_MAGNITUDE_FLAGS = (2, 8)
_GE_ANGIOGRAM_FLAGS = (7, 12)


def is_velocity(image: DicomImage) -> bool:
    """Return whether the image holds a velocity component."""
    if image.image_types & {"REAL", "IMAGINARY"}:
        return False
    # GE's image type does not mark velocity.
    return not image.is_magnitude or (
        _has_manufacturer(image, "ge") and bool(get_direction_name(image))
    )


def is_anatomical_magnitude(image: DicomImage) -> bool:
    """Return whether it is a magnitude image, and not a phase-contrast angiogram."""
    philips_types = (
        image.get_text("PhilipsImageType", PHILIPS_SCANNING_SEQUENCE).upper().split("\\")
    )
    image_types = image.image_types.union(philips_types)
    is_angiogram = (
        bool(image_types & {"MAG", "M_PCA"})
        or ("PCA" in image_types and not image_types & {"M_FFE", "FFE"})
        or _get_ge_flag(image) in _GE_ANGIOGRAM_FLAGS
    )
    return image.is_magnitude and not is_angiogram


def get_encoding_label(image: DicomImage) -> str:
    """Return a label that distinguishes the velocity components within one series."""
    if (stated := get_stated_direction(image)) is not None:
        return str(stated.round(2) + 0.0)
    return _parse_siemens_encoding(image)[1]


def get_stated_direction(image: DicomImage) -> NDArray[np.float64] | None:
    """Return the unit vector in LPS along which velocity is positive, if the header has one."""
    for key in ("VelocityEncodingDirection", "PhilipsVelocityEncodingDirection"):
        if key in image.values and (vector := image.get_numbers(key, 3)).any():
            return vector / np.linalg.norm(vector)
    vencs = _read_private_numbers(image, PHILIPS_PC_VELOCITY, "<f4")
    return np.sign(vencs) if len(vencs) == 3 and np.count_nonzero(vencs) == 1 else None


def get_direction_name(image: DicomImage) -> str | None:
    """Return the key of `NAMED_DIRECTIONS` that the header implies, if any.

    Siemens's `through` and `in` give an axis but no sign, so they return None.
    """
    if _has_manufacturer(image, "ge"):
        return _get_ge_direction(image)
    match = _DIRECTION_PATTERN.search(_parse_siemens_encoding(image)[1])
    return match[1] if match else _parse_described_direction(image)


def get_rescaling_to_m_s(image: DicomImage, venc_m_s: float | None) -> tuple[float, float] | None:
    """Return the slope and intercept from stored values to m/s, or None if they are unknown.

    `venc_m_s` scales a Siemens phase image whose header has no VENC.
    """
    slope, intercept = image.slope_and_intercept
    unit = image.mapped_unit or image.get_text("RescaleType").lower().replace("sec", "s")
    if _has_manufacturer(image, "ge") and unit not in M_S_PER_UNIT:
        unit = "mm/s"
    if _has_manufacturer(image, "philips") and unit not in M_S_PER_UNIT:
        unit = "cm/s" if _PHILIPS_VENC_CM_S[0] <= -intercept <= _PHILIPS_VENC_CM_S[1] else ""
    stated_cm_s = image.get_number("VelocityEncodingMaximumValue")
    if unit not in M_S_PER_UNIT and stated_cm_s and abs(intercept / stated_cm_s + 1) < 0.01:
        unit = "cm/s"
    if factor := M_S_PER_UNIT.get(unit):
        return slope * factor, intercept * factor
    venc = (stated_cm_s or _parse_siemens_encoding(image)[0]) / 100 or venc_m_s
    return (venc / _SIEMENS_HALF_RANGE, -venc) if venc and is_siemens(image) else None


def get_venc_m_s(image: DicomImage) -> float | None:
    """Return the venc that the header states."""
    intercept = image.slope_and_intercept[1]
    is_philips_range = _PHILIPS_VENC_CM_S[0] <= -intercept <= _PHILIPS_VENC_CM_S[1]
    venc_cm_s = (
        image.get_number("VelocityEncodingMaximumValue")
        or (is_siemens(image) and _parse_siemens_encoding(image)[0])
        or (_has_manufacturer(image, "philips") and is_philips_range and -intercept)
        or (
            _has_manufacturer(image, "ge")
            and _read_private_numbers(image, GE_VENC, "<i2").sum() / 10
        )
    )
    return float(venc_cm_s) / 100 if venc_cm_s > 0 else None


def is_siemens(image: DicomImage) -> bool:
    """Return whether the image's Manufacturer is Siemens."""
    return _has_manufacturer(image, "siemens")


def _parse_siemens_encoding(image: DicomImage) -> tuple[float, str]:
    """Return the VENC in cm/s, and the text that follows it."""
    matches = _SIEMENS_VENC_PATTERN.findall(
        image.get_text(*SIEMENS_FLOW_TAGS, "SequenceName").lower()
    )
    if not matches:
        return 0.0, ""
    return float(matches[0][0]), " ".join(suffix for _, suffix in matches)


def _parse_described_direction(image: DicomImage) -> str | None:
    """Parse SeriesDescription, except Siemens's, which may name the phase-encoding direction."""
    description = re.sub(r"\b(\w)/(\w)\b", r"\1\2", image.get_text("SeriesDescription").lower())
    names = set(_DIRECTION_PATTERN.findall(description))
    return names.pop() if len(names) == 1 and not is_siemens(image) else None


def _get_ge_direction(image: DicomImage) -> str | None:
    flag = _get_ge_flag(image)
    if flag in (*_GE_MAGNITUDE_FLAGS, *_GE_ANGIOGRAM_FLAGS):
        return None
    name = _GE_FLAG_DIRECTIONS.get(flag) or _parse_described_direction(image)
    return name and _GE_NAMES.get(name, name)


def _get_ge_flag(image: DicomImage) -> int:
    """Return GE's vascular collapse flag, which gives an image's role, or else 0."""
    if not _has_manufacturer(image, "ge"):
        return 0
    return int(_read_private_numbers(image, GE_COLLAPSE_FLAG, "<i2").sum())


def _read_private_numbers(image: DicomImage, tag: int, dtype: str) -> NDArray[np.float64]:
    """Read a binary private attribute, which is raw bytes of `dtype` if its VR is unknown."""
    value = image.values.get(tag, ())
    try:
        numbers = np.frombuffer(value, dtype) if isinstance(value, bytes) else np.ravel(value)
        return np.asarray_chkfinite(numbers, float)
    except (TypeError, ValueError):  # another vendor's attribute has this tag
        return np.empty(0)


def _has_manufacturer(image: DicomImage, vendor: str) -> bool:
    return image.get_text("Manufacturer").lower().startswith(vendor)
