"""The order of time steps, from the numbers in their file names."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from relumen.errors import RelumenError

logger = logging.getLogger(__name__)
# Writers replace the decimal point by `_`, `p` or `,`. So 1.10 is a time, or step 10 of run 1.
_NUMBER = re.compile(r"\d+(?:[._p,]\d+)*(?:[eE][-+]\d+)?")
_MAX_LISTED_NAMES = 5
SortKey = tuple[float, ...]


def sort_step_files(paths: Sequence[Path]) -> list[Path]:
    """Sort the files of one directory by time, and raise if their order is ambiguous."""
    paths = _select_series(paths)
    numbers_by_file = [_NUMBER.findall(path.stem) for path in paths]
    keys: list[SortKey] = [()] * len(paths)
    for numbers in zip(*numbers_by_file, strict=True):
        if (values := _parse_numbers(numbers)) is None:
            raise _create_order_error(paths)
        keys = [key + value for key, value in zip(keys, values, strict=True)]
    if len(set(keys)) < len(paths):
        raise _create_order_error(paths)
    return [path for _, path in sorted(zip(keys, paths, strict=True))]


def _select_series(paths: Sequence[Path]) -> list[Path]:
    """Return the files whose names differ only in numbers, without others such as the mesh."""
    groups = defaultdict(list)
    for path in paths:
        groups[_NUMBER.sub("#", path.name.lower())].append(path)
    if len(groups) == 1:
        return list(paths)
    series = [group for pattern, group in groups.items() if "#" in pattern]
    series = [group for group in series if len(group) > 1] or series
    if len(series) != 1:
        raise _create_order_error(paths)
    skipped = [path for path in paths if path not in series[0]]
    logger.warning("Skipped, since they are not named as time steps: %s", _list_names(skipped))
    return series[0]


def _parse_numbers(numbers: Sequence[str]) -> list[SortKey] | None:
    """Read one number of each name, as counters or as a decimal. Return None if ambiguous."""
    counters = _parse_counters(numbers)
    decimals = _parse_decimals(numbers)
    if counters is None or decimals is None:
        return counters or decimals
    if _get_ranks(counters) == _get_ranks(decimals):
        return counters
    if _is_evenly_spaced(counters) != _is_evenly_spaced(decimals):
        return counters if _is_evenly_spaced(counters) else decimals
    has_points = all(re.search(r"[.p,]\d+$", number) for number in numbers)
    integer_parts = {key[-2] for key in counters}
    return decimals if has_points and (len(integer_parts) > 1 or integer_parts == {0}) else None


def _parse_counters(numbers: Sequence[str]) -> list[SortKey] | None:
    """Read each group of digits as an integer, unless no counter is formatted that way."""
    groups = [re.split(r"[._p,]", number) for number in numbers]
    if len(set(map(len, groups))) > 1 or any("e" in number.lower() for number in numbers):
        return None
    last_groups = [digits[-1] for digits in groups]
    min_width = min(map(len, last_groups))
    if len(groups[0]) > 1 and any(
        group[0] == "0" and len(group) > min_width for group in last_groups
    ):
        return None
    return [tuple(map(int, digits)) for digits in groups]


def _parse_decimals(numbers: Sequence[str]) -> list[SortKey] | None:
    """Read the last separator as a decimal point, unless no decimal is formatted that way."""
    groups = [re.split(r"[._p,]", number) for number in numbers]
    # Integer times may lack their fraction, which is then the last group of the other names.
    prefix_length = max(max(map(len, groups)) - 2, 0)
    if any(len(digits) <= prefix_length for digits in groups):
        return None
    fractions = [digits[-1] for digits in groups if len(digits) == prefix_length + 2]
    has_trailing_zeros = any(re.fullmatch(r"\d+0", fraction) for fraction in fractions)
    if has_trailing_zeros and len(set(map(len, fractions))) > 1:
        return None
    return [
        (*map(int, digits[:prefix_length]), float(".".join(digits[prefix_length:])))
        for digits in groups
    ]


def _get_ranks(keys: Sequence[SortKey]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _is_evenly_spaced(keys: Sequence[SortKey]) -> bool:
    """Return whether the last value has one increment among the keys that share the others."""
    steps = np.diff(sorted(keys), axis=0)
    increments = steps[~steps[:, :-1].any(axis=1), -1]
    return len(increments) > 1 and bool(np.allclose(increments, increments[0], rtol=0.01, atol=0))


def _create_order_error(paths: Sequence[Path]) -> RelumenError:
    return RelumenError(
        f"{paths[0].parent}: the order of the time steps {_list_names(paths)} is ambiguous; "
        "number them as one series, or list them in a .pvd file"
    )


def _list_names(paths: Sequence[Path]) -> str:
    names = [path.name for path in paths[:_MAX_LISTED_NAMES]]
    return ", ".join(names) + (", ..." if len(paths) > _MAX_LISTED_NAMES else "")
