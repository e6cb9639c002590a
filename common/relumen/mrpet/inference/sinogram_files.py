"""Classification of a case's Interfile headers as emission data or corrections."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from relumen.data.sinogram import ADDITIVE, ATTENUATION, CORRECTIONS, NORMALISATION
from relumen.errors import RelumenError
from relumen.io.interfile import find_data_file

EMISSION = "sinogram"
# `_f2g1d0b0` is STIR's suffix for frame, gate, data type and bed. `_f2` and `_g2` also occur.
_FULL_SUFFIX = r"_f\d+g\d+d\d+b\d+"
_HEADER_NAME = re.compile(
    r"(?P<prefix>.*?)(?:_(?=[fg]\d)(?:f(?P<frame>\d+))?(?:g(?P<gate>\d+))?"
    r"(?:d(?P<data>\d+)b(?P<bed>\d+))?)?\.hs",
    re.DOTALL,
)
# File names that suggest a correction. They never decide how a file is applied.
_CORRECTION_PATTERNS = {
    ATTENUATION: re.compile(r"atten|attn|acf|m?u[_-]?map"),
    NORMALISATION: re.compile(r"norm(?!al(?!i))|mult_?fac"),
    ADDITIVE: re.compile(r"additive|scatter|randoms|delayed|background"),
}
_OTHER_INTERFILE_SUFFIXES = (".hv", ".hdr", ".s")
_MAX_LISTED_FILES = 8


class FrameIndex(NamedTuple):
    """The indices in the suffix of a STIR file name."""

    frame: int
    gate: int
    data_type: int
    bed: int


@dataclass(frozen=True)
class HeaderSeries:
    """The headers of one term: a single file, or one file per frame or gate."""

    paths: list[Path]
    indices: list[FrameIndex | None]  # None for a name without a frame suffix

    @property
    def is_gated(self) -> bool:
        return len({index.gate for index in self.indices if index}) > 1


def is_emission_header(name: str) -> bool:
    """Return whether `name` is `sinogram.hs`, a frame of it, or an output of `lm_to_projdata`."""
    if not name.lower().endswith(".hs"):
        return False
    prefix, _ = _parse_name(name)
    is_correction = any(pattern.search(prefix) for pattern in _CORRECTION_PATTERNS.values())
    has_full_suffix = re.search(rf"{_FULL_SUFFIX}\.hs$", name.lower()) is not None
    return prefix == EMISSION or (has_full_suffix and not is_correction)


def find_sinogram_files(paths: Sequence[Path]) -> dict[str, HeaderSeries]:
    """Assign the files of a case to `EMISSION` and to those of `CORRECTIONS` that it has.

    Raises:
        RelumenError: If a correction is absent and an unused file might be meant as one.
    """
    groups = defaultdict(list)
    for path in paths:
        if path.suffix.lower() == ".hs":
            groups[_parse_name(path.name)[0]].append(path)
    prefixes = [prefix for prefix, group in groups.items() if is_emission_header(group[0].name)]
    if EMISSION not in prefixes and len(prefixes) > 1:
        names = " and ".join(groups[prefix][0].name for prefix in prefixes)
        raise RelumenError(
            f"{paths[0].parent}: {names} could each be the emission data; "
            f"give that the prefix `{EMISSION}`"
        )
    emission_prefix = EMISSION if EMISSION in prefixes else prefixes[0]
    terms = {EMISSION: groups.pop(emission_prefix)}
    terms |= {name: groups.pop(name) for name in CORRECTIONS if name in groups}
    if absent := [name for name in CORRECTIONS if name not in terms]:
        _reject_unused_files(paths, [path for group in terms.values() for path in group], absent)
    return {name: _create_series(group) for name, group in terms.items()}


def list_data_files(header_paths: Sequence[Path]) -> list[Path]:
    """List the data files that exist. Reading the case reports those that do not."""
    data_paths = []
    for header_path in header_paths:
        with suppress(RelumenError, OSError):
            data_paths.append(find_data_file(header_path))
    return data_paths


def _parse_name(name: str) -> tuple[str, FrameIndex | None]:
    match = _HEADER_NAME.fullmatch(name.lower())
    assert match is not None
    prefix = match["prefix"].replace("normalization", NORMALISATION)
    if not (match["frame"] or match["gate"]):
        return prefix, None
    frame, gate, data_type, bed = match.groups()[1:]
    return prefix, FrameIndex(int(frame or 1), int(gate or 1), int(data_type or 0), int(bed or 0))


def _create_series(paths: list[Path]) -> HeaderSeries:
    indices = [_parse_name(path.name)[1] for path in paths]
    if len(paths) == 1:
        return HeaderSeries(paths, indices)
    paths_by_index: dict[FrameIndex, Path] = {}
    for position, (index, path) in enumerate(zip(indices, paths, strict=True)):
        if index is None or index in paths_by_index:
            duplicate = paths_by_index[index] if index else paths[position - 1]
            raise RelumenError(f"{path}: holds the same term as {duplicate.name}; move one")
        paths_by_index[index] = path
    ordered = sorted(paths_by_index)
    first = ordered[0]
    field = "frame" if first.frame != ordered[-1].frame else "gate"
    for step, index in enumerate(ordered):
        expected = first._replace(**{field: getattr(first, field) + step})
        if index != expected:
            raise RelumenError(
                f"{paths_by_index[index]}: expected f{expected.frame}g{expected.gate}"
                f"d{expected.data_type}b{expected.bed} next; a case is one bed position with "
                "either consecutive frames or consecutive gates"
            )
    return HeaderSeries([paths_by_index[index] for index in ordered], [*ordered])


def _reject_unused_files(
    paths: Sequence[Path], used_headers: Sequence[Path], absent_corrections: Sequence[str]
) -> None:
    headers = [path for path in paths if path.suffix.lower() == ".hs"]
    data_paths = list_data_files(headers)
    unused = [path for path in headers if path not in used_headers and not _is_template(path)]
    unused += [
        path
        for path in paths
        if path.suffix.lower() in _OTHER_INTERFILE_SUFFIXES
        and path not in data_paths
        and any(_CORRECTION_PATTERNS[name].search(path.name.lower()) for name in absent_corrections)
    ]
    if unused:
        unused_names = ", ".join(path.name for path in unused[:_MAX_LISTED_FILES])
        absent_names = " or ".join(f"{name}.hs" for name in absent_corrections)
        raise RelumenError(
            f"{unused[0].parent}: {unused_names} would not be applied, and the case has no "
            f"{absent_names}. Corrections must be sinograms with these names, where counts = "
            "(projection + additive) / (attenuation * normalisation); move other files to a "
            "subdirectory"
        )


def _is_template(header_path: Path) -> bool:
    """Return whether the header describes only a geometry, like an `lm_to_projdata` input."""
    has_empty_data = any(path.stat().st_size == 0 for path in list_data_files([header_path]))
    return has_empty_data or "template" in header_path.name.lower()
