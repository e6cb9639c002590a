"""The exception for invalid input, and how entry points report exceptions."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

INTERRUPTED = "interrupted"


class RelumenError(Exception):
    """An invalid file or setting. The message names it and gives the reason."""


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix the message of a `RelumenError` with `source`, which is usually a path."""
    try:
        yield
    except RelumenError as error:
        raise RelumenError(f"{source}: {error}") from error


@contextmanager
def wrap_errors(message: str) -> Iterator[None]:
    """Convert any exception to a `RelumenError`: parsers raise many types for a corrupt file."""
    try:
        yield
    except RelumenError:
        raise
    except Exception as error:
        raise RelumenError(f"{message} ({' '.join(str(error).split())})") from error


def find_cause(error: BaseException | None) -> RelumenError | None:
    """Return the `RelumenError` under the exceptions that MONAI wraps around a component's."""
    while error is not None and not isinstance(error, RelumenError):
        error = error.__cause__
    return error


def is_interrupt(error: BaseException | None) -> bool:
    """Return whether `error` is a `KeyboardInterrupt`, or was raised while one propagated."""
    visited_ids = set()  # raising a wrapper's cause again makes the chain cyclic
    while error is not None and id(error) not in visited_ids:
        if isinstance(error, KeyboardInterrupt):
            return True
        visited_ids.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def install_exception_hook() -> None:
    """Make an uncaught exception end the process's output with its root cause, in one line."""
    sys.excepthook = _print_uncaught_exception


def print_error(message: object) -> None:
    """Print `message` to standard error as one line."""
    print("error:", *str(message).splitlines(), file=sys.stderr)


def _print_uncaught_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if is_interrupt(error):
        print_error(INTERRUPTED)
        return
    if cause := find_cause(error):
        print_error(cause)
        return
    sys.__excepthook__(error_type, error, traceback)
    while error.__cause__ is not None:
        error = error.__cause__
    print_error(f"{type(error).__name__}: {error}")
