"""Running every case of a batch, so that one failure does not stop the others."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from relumen.errors import RelumenError, is_interrupt
from relumen.runtime import distributed
from relumen.runtime.progress import track_progress

logger = logging.getLogger(__name__)
_MAX_LISTED_FAILURES = 10


class NamedCase(Protocol):
    """Any item of a batch."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class BatchOutcome[ResultT]:
    """The results of the cases that succeeded, and the error messages of the others."""

    results: list[ResultT]
    failures: list[str]

    def raise_failures(self) -> None:
        """Raise one `RelumenError` that lists the failures, if there are any."""
        if not self.failures:
            return
        case_count = len(self.results) + len(self.failures)
        if case_count == 1:
            raise RelumenError(self.failures[0])
        messages = self.failures[:_MAX_LISTED_FAILURES]
        if len(self.failures) > _MAX_LISTED_FAILURES:
            messages.append("and more")
        raise RelumenError(
            f"{len(self.failures)} of {case_count} cases failed: {' | '.join(messages)}"
        )


def run_cases[CaseT: NamedCase](cases: Sequence[CaseT], process: Callable[[CaseT], None]) -> None:
    """Process the cases, then raise one error that lists all that failed."""
    process_cases(cases, process).raise_failures()


def process_cases[CaseT: NamedCase, ResultT](
    cases: Sequence[CaseT], process: Callable[[CaseT], ResultT]
) -> BatchOutcome[ResultT]:
    """Process this rank's shard of the cases, and return the outcome of all ranks."""
    results = []
    failures = []
    numbered_cases = distributed.shard(list(enumerate(cases, start=1)))
    batch_start_time = time.perf_counter()
    for number, case in track_progress(numbered_cases, "case", len(numbered_cases)):
        start_time = time.perf_counter()
        position = f"{number}/{len(cases)}"
        try:
            results.append(process(case))
        except Exception as error:
            if is_interrupt(error):  # a library wrapped it, or cleanup failed after it
                raise KeyboardInterrupt from error
            if isinstance(error, RelumenError):
                failures.append(str(error))
                if len(cases) > 1:
                    logger.warning("%s failed: %s", position, error)
            else:  # such as running out of memory: the next case may be smaller
                logger.exception("Unexpected failure in %s", case.name)
                failures.append(f"{case.name}: {error!r}")
        else:
            seconds = time.perf_counter() - start_time
            done_count = len(results) + len(failures)
            time_left = _format_time_left(batch_start_time, done_count, len(numbered_cases))
            # benchmarks/speed parses "done in ... s".
            logger.info("%s %s done in %.2f s%s", position, case.name, seconds, time_left)
    # Waiting also keeps a rank that has failed from terminating the others.
    return BatchOutcome(
        [result for rank_results in distributed.all_gather(results) for result in rank_results],
        [failure for messages in distributed.all_gather(failures) for failure in messages],
    )


def _format_time_left(start_time: float, done_count: int, total_count: int) -> str:
    seconds = (time.perf_counter() - start_time) / done_count * (total_count - done_count)
    return f", {timedelta(seconds=round(seconds))} left" if done_count < total_count else ""
