"""The `key := value` lines of an Interfile header, and parsers for their values."""

import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from relumen.errors import RelumenError
from relumen.io.discovery import find_sibling_file

MAX_HEADER_BYTES = 2**20
MAX_AXIS_SIZE = 10_000
# The RAS direction of each image axis, by `patient orientation` and `patient rotation`.
RAS_SIGNS = {
    ("headin", "supine"): (-1, -1, -1),
    ("headin", "prone"): (1, 1, -1),
    ("feetin", "supine"): (1, -1, 1),
    ("feetin", "prone"): (-1, 1, 1),
}


class Header:
    """A parsed header. Keys match regardless of case, spaces, underscores and a leading `!`."""

    def __init__(self, path: Path) -> None:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_HEADER_BYTES)
        pairs = (line.partition(";")[0].partition(":=") for line in text.splitlines())
        self._values = {
            normalise_text(key): value.strip() for key, _, value in pairs if value.strip()
        }

    def get_optional[T](self, key: str, parse: Callable[[str], T]) -> T | None:
        if (text := self._values.get(normalise_text(key))) is None:
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise RelumenError(f"`{key}` cannot be {text[:60]}") from error

    def get[T](self, key: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """Return the parsed value of `key`, which is required if `default` is None."""
        if (value := self.get_optional(key, parse)) is not None:
            return value
        if default is None:
            raise RelumenError(f"has no `{key}`")
        return default


def find_data_file(header_path: Path) -> Path:
    """Find `name of data file` in the header's directory, whichever directory it names."""
    return find_sibling_file(
        header_path, Header(header_path).get("name of data file", PureWindowsPath).name
    )


def normalise_text(text: str) -> str:
    """Convert to lower case, and remove whitespace, `!` and `_`."""
    return re.sub(r"[\s!_]", "", text).lower()


def parse_finite(text: str) -> float:
    """Parse a number whose magnitude is below 1e30."""
    if not abs(number := float(text)) < 1e30:
        raise ValueError(text)
    return number


def parse_positive(text: str) -> float:
    """Parse a number from 1e-30 to 1e30."""
    if (number := parse_finite(text)) < 1e-30:
        raise ValueError(text)
    return number


def parse_axis_size(text: str) -> int:
    """Parse an integer from 1 to `MAX_AXIS_SIZE`."""
    if not 0 < (number := int(text)) <= MAX_AXIS_SIZE:
        raise ValueError(text)
    return number


def parse_integers(text: str) -> list[int]:
    """Parse a list such as `{1,2,3}`."""
    return [int(item) for item in text.strip("{}").split(",")]
