"""Finding the cases in the user's input: files, directories, case lists or BIDS data sets."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from relumen.errors import RelumenError
from relumen.inference.bids_discovery import BidsCaseFinder
from relumen.inference.cases import Case, InvalidCase
from relumen.io.bids.dataset import find_dataset_root
from relumen.io.data_list import is_data_list, read_data_list
from relumen.io.dicom.selection import Rules, log_skipped_series, select_series
from relumen.io.dicom.series import Series, read_dicom_contents
from relumen.io.discovery import create_no_input_error


@dataclass(frozen=True)
class CaseFinder[CaseT: Case]:
    """Finds a bundle's cases, and gives them unique names.

    Args:
        find_file_cases: Returns the cases among the non-DICOM files at a path.
        find_dicom_cases: Returns the cases among the DICOM series that the rules selected.
        input_description: The accepted file types, for the error if there is no case.
        bids: Finds the cases of a BIDS data set, if the bundle reads one.
    """

    find_file_cases: Callable[[Path], list[CaseT]]
    find_dicom_cases: Callable[[list[Series], Rules], list[CaseT]]
    input_description: str
    bids: BidsCaseFinder[CaseT] | None = None

    def __call__(
        self,
        source: str | Path | Sequence[str | Path],
        series: Rules = None,
        participant_label: object = None,
    ) -> list[CaseT | InvalidCase]:
        """Return the cases in `source`. Among several sources, an invalid one fails alone.

        Args:
            source: One or more files, directories, case lists or directories of a BIDS data set.
            series: The rules that select DICOM series.
            participant_label: The participants of a BIDS data set to select. None selects all.
        """
        cases = self._find_all_cases(source, series)
        if self.bids:
            if not cases:
                paths = source if isinstance(source, list | tuple) else [source]
                raise RelumenError(
                    f"{', '.join(map(str, paths))}: no {self.bids.image_description} in this input"
                )
            cases = self.bids.select_cases(cases, participant_label)
        return _make_names_unique(cases)

    def _find_all_cases(
        self, source: str | Path | Sequence[str | Path], series: Rules
    ) -> list[CaseT | InvalidCase]:
        if isinstance(source, list | tuple):
            paths = dict.fromkeys(Path(str(path)) for path in source)
            cases = [case for path in paths for case in self._find_or_reject(path, series)]
            return _remove_duplicates(cases)
        path = Path(str(source))
        try:
            return self._find_cases(path, series)
        except OSError as error:
            raise RelumenError(_describe_os_error(error, path)) from None

    def _find_cases(self, source: Path, rules: Rules) -> list[CaseT | InvalidCase]:
        if is_data_list(source):
            return self._find_listed_cases(source, rules)
        return self._find_stored_cases(source, rules)

    def _find_stored_cases(self, source: Path, rules: Rules) -> list[CaseT | InvalidCase]:
        if self.bids and (root := find_dataset_root(source)):
            return self.bids.find_cases(root, source)
        cases: list[CaseT | InvalidCase] = [*self.find_file_cases(source)]
        if any(case.path == source for case in cases):
            return cases
        is_directory = source.is_dir()
        contents = read_dicom_contents(source)
        source = contents.source  # a case's `path` is printed, and so must not name the patient
        selected_series = select_series(contents.series, rules, source)
        dicom_cases = self.find_dicom_cases(selected_series, rules)
        log_skipped_series(selected_series, [item for case in dicom_cases for item in case.series])
        cases += [replace(case, path=source) for case in dicom_cases]
        cases += [
            InvalidCase(f"unreadable_{index}", file.path, file.create_error(source))
            for index, file in enumerate(contents.unreadable_files)
        ]
        if not cases:
            raise create_no_input_error(source, self.input_description, is_directory)
        return cases

    def _find_listed_cases(self, source: Path, rules: Rules) -> list[CaseT | InvalidCase]:
        cases: list[CaseT | InvalidCase] = []
        for path, name in read_data_list(source):
            entry_cases = self._find_or_reject(path, rules, source)
            for case in entry_cases:
                listed_name = name if len(entry_cases) == 1 else f"{name}_{case.name}"
                cases.append(replace(case, name=listed_name) if name else case)
        return cases

    def _find_or_reject(
        self, path: Path, rules: Rules, list_path: Path | None = None
    ) -> list[CaseT | InvalidCase]:
        """Return the cases at `path`, or one `InvalidCase`. A list cannot contain a list."""
        try:
            find = self._find_stored_cases if list_path else self._find_cases
            return find(path, rules)
        except (RelumenError, OSError) as error:
            reason = _describe_os_error(error, path) if isinstance(error, OSError) else error
            message = f"{list_path}: {reason}" if list_path else str(reason)
            return [InvalidCase(path.name, path, RelumenError(message))]


def _describe_os_error(error: OSError, source: Path) -> str:
    """Name only `source`, since the directories below it may be named after a patient."""
    subject = "cannot" if error.filename == str(source) else "a file or directory in it cannot"
    return f"{source}: {subject} be read: {error.strerror}"


def _remove_duplicates[CaseT: Case](cases: Sequence[CaseT]) -> list[CaseT]:
    """Keep one of the cases that overlapping sources have in common."""
    unique_cases = {(case.name, frozenset(map(Path.resolve, case.inputs))): case for case in cases}
    return list(unique_cases.values())


def _make_names_unique[CaseT: Case](cases: Sequence[CaseT]) -> list[CaseT]:
    """Extend duplicate names by their directories, or else their extensions, or else a hash."""
    for rename in (_prepend_directories, _append_extension, _append_hash):
        groups = defaultdict(list)
        for case in cases:
            groups[_normalise_name(case.name)].append(case)
        roots = {
            name: os.path.commonpath([case.path.absolute().parent for case in group])
            for name, group in groups.items()
            if len(group) > 1 or not name.strip(".")
        }
        cases = [
            replace(case, name=rename(case, root))
            if (root := roots.get(_normalise_name(case.name)))
            else case
            for case in cases
        ]
    return list(cases)


def _normalise_name(name: str) -> str:
    """Fold letter case and Unicode forms, which some file systems do not distinguish."""
    return unicodedata.normalize("NFC", name).casefold()


def _prepend_directories(case: Case, root: str) -> str:
    if case.series:  # its directories may be named after the patient
        return case.name
    directories = case.path.absolute().parent.relative_to(root).parts
    return "_".join([*(name for name in directories if name != ".."), case.name])


def _append_extension(case: Case, _: str) -> str:
    return case.path.name if case.path.name.startswith(case.name) else case.name


def _append_hash(case: Case, _: str) -> str:
    path = case.series[0].first.path.parent if case.series else case.path
    return f"{case.name}_{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
