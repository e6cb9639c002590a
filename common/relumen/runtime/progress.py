"""Progress bars for long loops."""

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from relumen.runtime import distributed

_DELAY_S = 1.0  # a shorter loop shows no bar


def track_progress[T](items: Iterable[T], unit: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, with a progress bar and the time left if standard error is a terminal."""
    if not (sys.stderr.isatty() and distributed.is_main_process()):
        yield from items
        return
    with logging_redirect_tqdm():
        yield from tqdm(items, f"{unit}s", total, leave=False, unit=unit, delay=_DELAY_S)
