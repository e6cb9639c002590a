"""Finding the cases of a BIDS data set, and selecting them by participant."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from relumen.errors import RelumenError
from relumen.inference.cases import BidsOrigin, Case, InvalidCase
from relumen.io.bids.dataset import BidsImage, InvalidImage, find_images, normalise_path
from relumen.io.bids.participants import match_participants

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BidsCaseFinder[CaseT: Case]:
    """Finds a bundle's cases in a BIDS data set.

    Args:
        datatypes: The datatype directory of each suffix that the bundle reads.
        create_cases: Returns the cases of the images of one session.
    """

    datatypes: Mapping[str, str]
    create_cases: Callable[[list[BidsImage]], Sequence[CaseT]]

    @property
    def image_description(self) -> str:
        patterns = [
            f"{datatype}/*_{suffix}.nii[.gz]" for suffix, datatype in self.datatypes.items()
        ]
        return " or ".join(patterns)

    def find_cases(self, root: Path, source: Path) -> list[CaseT | InvalidCase]:
        """Return the cases in `source`, a directory of the data set `root`. There may be none."""
        cases: list[CaseT | InvalidCase] = []
        sessions: dict[Path, list[BidsImage]] = {}
        for image in find_images(root, normalise_path(source), self.datatypes):
            if isinstance(image, InvalidImage):
                cases.append(
                    InvalidCase(image.path.name, image.path, image.error, bids=BidsOrigin(root))
                )
            else:
                sessions.setdefault(image.path.parents[1], []).append(image)
        cases += [case for images in sessions.values() for case in self.create_cases(images)]
        if not cases and normalise_path(source) != root:
            logger.info("%s has no %s", source, self.image_description)
        return cases

    def select_cases(
        self, cases: list[CaseT | InvalidCase], participant_label: object
    ) -> list[CaseT | InvalidCase]:
        """Return the cases of the participants in `participant_label`, or all if it is None.

        Raises:
            RelumenError: If a label is unknown or has no case, or `cases` are not BIDS.
        """
        root = get_bids_root(cases)
        if root is None:
            if participant_label is not None:
                raise RelumenError(
                    f"participant_label is {participant_label}, but the input is not a BIDS data "
                    "set with a dataset_description.json, or a subject or session directory of one"
                )
            return cases
        # Overlapping sources may give an image several names, but it has one derivative.
        other_cases = [case for case in cases if not case.bids]
        bids_cases = {
            case.path.relative_to(case.bids.root): case for case in cases if case.bids is not None
        }
        if participant_label is None:
            return [*bids_cases.values(), *other_cases]
        selected = []
        for label in match_participants(participant_label, root):
            matches = [case for path, case in bids_cases.items() if path.parts[0] == f"sub-{label}"]
            if not matches:
                raise RelumenError(
                    f"participant_label: the input has no {self.image_description} of sub-{label}"
                )
            selected += matches
        return selected + other_cases


def get_bids_root(cases: Sequence[Case]) -> Path | None:
    """Return the data set that `cases` come from, or None if they are not BIDS.

    Raises:
        RelumenError: If they come from several data sets, or only some are BIDS.
    """
    roots = list({case.bids.root.resolve(): case.bids.root for case in cases if case.bids}.values())
    if not roots:
        return None
    others = roots[1:] + [
        case.path for case in cases if not case.bids and not isinstance(case, InvalidCase)
    ]
    if others:
        raise RelumenError(
            f"{others[0]}: cannot be in one run with the BIDS data set {roots[0]}; process it "
            "separately, with another output directory"
        )
    return roots[0]
