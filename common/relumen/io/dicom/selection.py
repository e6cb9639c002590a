"""Selection among the series of a directory."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from relumen.errors import RelumenError
from relumen.io.dicom.files import read_decoded_header
from relumen.io.dicom.images import suppress_dicom_warnings, to_text
from relumen.io.dicom.series import MANUFACTURER, Series

logger = logging.getLogger(__name__)
Rule = int | str | Mapping[str, Any]
Rules = Rule | Sequence[Rule] | None


def select_series(available: Sequence[Series], rules: Rules, source: Path) -> list[Series]:
    """Return the series that meet any rule: a series number, a case name, or attribute patterns.

    If `rules` is None, all match. Series that Relumen derived match only by number or name.
    """
    originals = [
        series for series in available if series.first.get_text("Manufacturer") != MANUFACTURER
    ]
    if rules is None:
        return originals
    selected: set[Series] = set()
    for rule in _split_rules(rules):
        if isinstance(rule, Mapping):
            selected |= {series for series in originals if _matches_patterns(series, rule)}
        elif matches := {s for s in available if str(rule).strip() in (str(s.number), s.name)}:
            selected |= matches
        else:
            raise RelumenError(
                f"series: {source} has no {rule}; it has {format_series_list(available)}"
            )
    if not selected:
        raise RelumenError(
            f"{source}: no series meets the rules; it has {format_series_list(available)}"
        )
    return [series for series in available if series in selected]


def prefer_series(series: Sequence[Series], predicate: Callable[[Series], object]) -> list[Series]:
    """Return the series that satisfy `predicate`, or all if none does."""
    return list(filter(predicate, series)) or list(series)


def matches_description(series: Series, pattern: str) -> bool:
    """Return whether SeriesDescription or ProtocolName matches `pattern`, in any letter case."""
    return bool(
        re.search(
            pattern, series.first.get_text("SeriesDescription", "ProtocolName"), re.IGNORECASE
        )
    )


def format_series_list(series: Sequence[Series]) -> str:
    """Format the numbers and names of `series` for a message."""
    return ", ".join(map(str, series)) or "no MR or PET series"


def log_skipped_series(available: Sequence[Series], selected: Sequence[Series]) -> None:
    """Log the series that are not selected, and warn of damaged files in their directories."""
    if skipped := [series for series in available if series not in selected]:
        logger.info(
            "Skipped, unless selected by the setting `series`: %s", format_series_list(skipped)
        )
    reported = {file for series in selected for file in series.unreadable_files}
    unreported = {file: s for s in skipped for file in s.unreadable_files if file not in reported}
    for file, series in unreported.items():
        logger.warning(
            "%s: %s, and may belong to an intended series", series.label, file.description
        )


def _split_rules(rules: Rule | Sequence[Rule]) -> Sequence[Rule]:
    if isinstance(rules, str):
        return rules.split(",")
    return rules if isinstance(rules, Sequence) else [rules]


def _matches_patterns(series: Series, patterns: Mapping[str, Any]) -> bool:
    from pydicom.datadict import tag_for_keyword

    with suppress_dicom_warnings():
        header = read_decoded_header(series.first.path)
        for keyword, pattern in patterns.items():
            if tag_for_keyword(keyword) is None:
                raise RelumenError(f"series: {keyword} is not a DICOM keyword")
            text = series.first.get_text(keyword) or to_text(header.get(keyword) or "")
            try:
                if not re.search(str(pattern), text, re.IGNORECASE):
                    return False
            except re.error as error:
                raise RelumenError(
                    f"series: {pattern} is not a valid regular expression"
                ) from error
    return True
