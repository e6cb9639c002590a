"""The setting `participant_label`."""

import re
from collections.abc import Sequence
from pathlib import Path

from relumen.errors import RelumenError
from relumen.io.bids.dataset import list_participants

_TOKEN = re.compile(r"""[^\s,\[\]()'"]+""")
_MAX_LISTED_LABELS = 10


def match_participants(participant_label: object, root: Path) -> list[str]:
    """Return the labels of the subject directories of `root` that `participant_label` names.

    Args:
        participant_label: A label with or without `sub-`, an integer, comma-separated labels, or
            a sequence of these.
        root: The data set.
    """
    items = (
        participant_label if isinstance(participant_label, list | tuple) else [participant_label]
    )
    labels = [token.removeprefix("sub-") for item in items for token in _TOKEN.findall(str(item))]
    if not labels:
        raise RelumenError(f"participant_label must name a participant, got {participant_label!r}")
    participants = list_participants(root)
    return list(dict.fromkeys(_match_label(label, participants, root) for label in labels))


def _match_label(label: str, participants: Sequence[str], root: Path) -> str:
    """Match exactly, or else by number, since YAML parses the label `01` as the integer 1."""
    if label in participants:
        return label
    matches = [
        participant
        for participant in participants
        if label.isdecimal() and participant.isdecimal() and int(participant) == int(label)
    ]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(participants[:_MAX_LISTED_LABELS])
    if len(participants) > _MAX_LISTED_LABELS:
        choices += ", ..."
    raise RelumenError(f"participant_label: {root} has no sub-{label}; its labels are {choices}")
