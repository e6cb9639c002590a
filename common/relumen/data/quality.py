"""Quality checks' warnings, and the case status that follows from them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from relumen.errors import RelumenError

logger = logging.getLogger(__name__)


class CaseStatus(StrEnum):
    """`REVIEW` has results and warnings. `FAILED` has no results."""

    OK = "ok"
    REVIEW = "review"
    FAILED = "failed"


@dataclass(frozen=True)
class QualityWarning:
    """The result of a quality check that fired: its stable name, and one sentence for the user."""

    check: str
    message: str


class QualityCheckError(RelumenError):
    """Raised by the quality check named `check` to fail a case whose result would be wrong."""

    def __init__(self, message: str, check: str = "error") -> None:
        super().__init__(message)
        self.check = check


def get_status(warnings: Sequence[QualityWarning]) -> CaseStatus:
    """Return the status of a case that has results."""
    return CaseStatus.REVIEW if warnings else CaseStatus.OK


def log_warnings(case_name: str, warnings: Sequence[QualityWarning]) -> None:
    """Log each of a case's warnings."""
    for warning in warnings:
        logger.warning("%s needs review [%s]: %s", case_name, warning.check, warning.message)
