"""The reason for a case's failure, in the form that its record stores."""

import os
import re

from relumen.data.quality import QualityCheckError, QualityWarning
from relumen.errors import RelumenError
from relumen.inference.cases import Case


def describe_failure(case: Case, error: Exception) -> QualityWarning:
    """Return the check that raised `error`, or else `error`, with a message free of input paths."""
    if not isinstance(error, RelumenError):
        return QualityWarning("error", f"Unexpected {type(error).__name__}; see the log.")
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, QualityCheckError):
        cause = cause.__cause__
    return QualityWarning(cause.check if cause else "error", _redact_paths(str(error), case))


def redact_dicom_paths(text: str, case: Case) -> str:
    """Replace the paths of the case's DICOM files in `text`, such as a library's message."""
    files = [path for series in case.series for path in series.files]
    replacements = {str(path): "DICOM file" for path in files}
    replacements |= {str(path.parent): str(case.path) for path in files}
    return _replace_paths(text, replacements)


def _redact_paths(message: str, case: Case) -> str:
    """Remove the input's directories, which may identify the patient."""
    if case.series:
        return _replace_paths(redact_dicom_paths(message, case), {str(case.path): "DICOM input"})
    directory = case.bids.root if case.bids else case.path.parent
    return _replace_paths(message, {f"{directory}{os.sep}": ""})


def _replace_paths(message: str, replacements: dict[str, str]) -> str:
    for path in sorted(replacements, key=len, reverse=True):
        if path in message:
            # The delimiters keep a directory named `in` from matching that word.
            suffix = "" if path.endswith(os.sep) else r"(?=[:,/\\'\")]|$)"
            replacement = replacements[path].replace("\\", r"\\")
            message = re.sub(rf"(?<![^\s'\"(]){re.escape(path)}{suffix}", replacement, message)
    return message
