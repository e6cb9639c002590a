"""The ISMRMRD XML header. Only the fields that the reconstruction uses must be valid."""

import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from relumen.errors import RelumenError
from relumen.io.raw.measurement import Encoding, create_encoding

MAX_HEADER_VALUE = 1e6


def parse_encoding(header: bytes, index: int = 0) -> Encoding:
    """Parse the header's encoding space `index`."""
    elements = _extract_elements(header, "encoding")
    if index >= len(elements):
        raise RelumenError(f"its XML header has no <encoding> element with index {index}")
    try:
        element = ElementTree.fromstring(elements[index])
    except ElementTree.ParseError as error:
        raise RelumenError(f"its header's <encoding> is not well-formed XML ({error})") from error
    trajectory = _get_keyword(element, "trajectory") or "cartesian"
    if trajectory != "cartesian":
        raise RelumenError(f"its trajectory is {trajectory:.40}, not cartesian")
    encoding = create_encoding(*_parse_spaces(element))
    centres = []
    for step, default in enumerate(encoding.centres, start=1):
        centre = _parse_number(element, f"encodingLimits/kspace_encoding_step_{step}/center")
        centres.append(default if math.isnan(centre) else round(centre))
    calibration_mode = _get_keyword(element, "parallelImaging/calibrationMode")
    return replace(
        encoding,
        centres=tuple(centres),
        # siemens_to_ismrmrd copies the samples and the direction vectors unchanged.
        is_conjugated="siemens" in "".join(_extract_elements(header, "systemVendor")).lower(),
        has_separate_calibration=calibration_mode in ("separate", "external"),
    )


def _extract_elements(header: bytes, tag: str) -> list[str]:
    """Cut out the elements `tag`, since free text elsewhere, such as a name, may break the XML."""
    text = re.sub(r"<!--.*?(-->|\Z)", "", header.decode("ascii", "ignore"), flags=re.DOTALL)
    text = re.sub(r"(</?)[\w.-]+:", r"\1", text)
    sections = re.split(rf"<{tag}(?:\s[^<>]*)?>", text)[1:]
    contents = [re.split(rf"</{tag}\s*>", section)[0] for section in sections]
    return [f"<{tag}>{content}</{tag}>" for content in contents]


def _parse_spaces(element: ElementTree.Element) -> list[NDArray[np.float64]]:
    """Return the matrix and the field of view of the encoded space, then those of the image.

    Along an axis on which the image space is invalid, the encoded space replaces it.
    """
    names = ("matrixSize", "fieldOfView_mm")
    encoded, image = (
        np.array([[_parse_number(element, f"{space}/{n}/{axis}") for axis in "xyz"] for n in names])
        for space in ("encodedSpace", "reconSpace")
    )
    if not encoded[0, 2] > 1:  # a 2D slice, whose thickness either space may state
        encoded[0, 2] = image[0, 2] = 1
        encoded[1, 2] = encoded[1, 2] if encoded[1, 2] > 0 else image[1, 2]
    for row, axis in np.argwhere(~(encoded > 0)):
        field = f"encodedSpace/{names[row]}/{'xyz'[axis]}"
        raise RelumenError(f"its header's {field} must be a number > 0")
    return [*encoded, *np.where((image > 0).all(0), image, encoded)]


def _parse_number(element: ElementTree.Element, path: str) -> float:
    """Return NaN for a value that is absent or invalid."""
    try:
        value = float(_get_keyword(element, path))
    except ValueError:
        return math.nan
    return value if abs(value) <= MAX_HEADER_VALUE else math.nan


def _get_keyword(element: ElementTree.Element, path: str) -> str:
    return element.findtext("{*}" + path.replace("/", "/{*}"), "").strip().lower()
