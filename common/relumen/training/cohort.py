"""The training and validation subjects of a data directory."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from relumen.training.split import SubjectItem, split_directory

logger = logging.getLogger(__name__)


class Cohort[FilesT: SubjectItem]:
    """Splits the cases of a directory by subject into `training` and `validation`.

    Args:
        dataset_dir: The directory with the cases.
        find_cases: Returns the files of each case in a directory.
        load_case: Reads one case into memory. Without it, the cohort holds the cases' files.
        validation: The fraction of the subjects to validate on, or their names.
        test: The names of subjects to exclude from both sets.
        seed: The seed of the split.
    """

    def __init__(
        self,
        dataset_dir: str | Path,
        find_cases: Callable[[Path], Sequence[FilesT]],
        load_case: Callable[[FilesT], Any] = lambda files: files,
        validation: float | str | Sequence[str] = 0.2,
        test: str | Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        training_files, validation_files = split_directory(
            find_cases, Path(str(dataset_dir)), validation, seed, test
        )
        subjects = ", ".join(dict.fromkeys(files.subject for files in validation_files))
        logger.info("Training on %d cases, and validating on %s", len(training_files), subjects)
        self.training = [load_case(files) for files in training_files]
        self.validation = [load_case(files) for files in validation_files]
