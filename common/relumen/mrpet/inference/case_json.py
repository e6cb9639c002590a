"""The geometry, frames and tracer that file formats lack, from `case.json` or BIDS sidecars."""

import difflib
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relumen.errors import RelumenError, prefix_errors
from relumen.io.bids.dataset import BidsImage
from relumen.io.json_file import read_json_object

_MIN_KEY_SIMILARITY = 0.75
_GATED_MODE = re.compile(r"(?<!non[- ])(?<!not )\bgated", re.IGNORECASE)


@dataclass(frozen=True)
class CaseMetadata:
    """Each field is named after its key in `case.json`, and is None if that key is absent."""

    spacing_mm: NDArray[np.float64] | None = None
    mr_affine: NDArray[np.float64] | None = None
    pet_affine: NDArray[np.float64] | None = None
    frame_durations_s: NDArray[np.float64] | None = None
    pet_calibration: float | None = None
    tracer: str | None = None
    gated: bool | None = None


def read_case_json(path: Path) -> CaseMetadata:
    """Read and validate a `case.json`."""
    content = read_json_object(path)
    with prefix_errors(path):
        content = {_normalise_key(name): value for name, value in content.items()}
        calibration = _parse_array(content, "pet_calibration", ())
        return CaseMetadata(
            spacing_mm=_parse_array(content, "spacing_mm", (3,)),
            mr_affine=_parse_array(content, "mr_affine", (4, 4)),
            pet_affine=_parse_array(content, "pet_affine", (4, 4)),
            frame_durations_s=_parse_array(content, "frame_durations_s", None),
            pet_calibration=None if calibration is None else float(calibration),
            tracer=_parse_text(content, "tracer"),
            gated=_parse_boolean(content, "gated"),
        )


def read_pet_sidecars(image: BidsImage, frame_count: int) -> CaseMetadata:
    """Read the frame durations and tracer of a BIDS PET image that has `frame_count` frames."""
    content = image.read_metadata()
    with prefix_errors(f"{image.path}: in its sidecars"):
        durations_s = _parse_array(content, "FrameDuration", None)
        if durations_s is None and frame_count > 1:
            raise RelumenError(f"`FrameDuration` is missing; it is needed for {frame_count} frames")
        for key in ("FrameDuration", "FrameTimesStart"):
            if key in content:
                value_count = len(content[key]) if isinstance(content[key], list) else 1
                if value_count != frame_count:
                    raise RelumenError(f"`{key}` has {value_count} values for {frame_count} frames")
        acquisition_mode = _parse_text(content, "AcquisitionMode") or ""
        return CaseMetadata(
            frame_durations_s=durations_s,
            tracer=_parse_text(content, "TracerName") or image.name.entities.get("trc"),
            gated=_GATED_MODE.search(acquisition_mode) is not None,
        )


def _normalise_key(name: str) -> str:
    """Convert `name` to snake case. Unknown keys are allowed, unless they resemble a known one."""
    key = "_".join(name.lower().replace("-", " ").split())
    known_keys = [field.name for field in fields(CaseMetadata)]
    matches = difflib.get_close_matches(key, known_keys, 1, _MIN_KEY_SIMILARITY)
    if matches and matches[0] != key:
        raise RelumenError(f"`{name}` is not a key; the nearest is `{matches[0]}`")
    return key


def _parse_array(
    content: dict[str, Any], key: str, shape: tuple[int, ...] | None
) -> NDArray[np.float64] | None:
    """Parse an affine, or positive numbers. A `shape` of None accepts a list of any length."""
    if key not in content:
        return None
    try:
        values = np.array(content[key], float)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise RelumenError(f"is not a JSON object of numbers at `{key}` ({error})") from error
    if shape is None:
        values = values.ravel()
        shape = values.shape
    if values.shape != shape or not np.isfinite(values).all():
        expected = f"numbers shaped {shape}" if shape else "a number"
        raise RelumenError(f"`{key}` must be {expected}, got {content[key]!r:.60}")
    if values.ndim < 2 and not (values > 0).all():
        raise RelumenError(f"`{key}` must be > 0, got {content[key]!r:.60}")
    if values.ndim == 2 and np.linalg.matrix_rank(values[:3, :3]) < 3:
        raise RelumenError(f"`{key}` is singular, so its voxels have zero volume")
    return values


def _parse_text(content: dict[str, Any], key: str) -> str | None:
    if (value := content.get(key)) is None:
        return None
    if not isinstance(value, str):
        raise RelumenError(f"`{key}` must be a string, got {value!r:.60}")
    return value.strip() or None


def _parse_boolean(content: dict[str, Any], key: str) -> bool | None:
    if (value := content.get(key)) is None:
        return None
    if (text := str(value).strip().lower()) not in ("true", "false"):
        raise RelumenError(f"`{key}` must be true or false, got {value!r:.60}")
    return text == "true"
