"""The target labels of the task heads."""

from dataclasses import dataclass

STENOSIS_SITES = ("ICA_L", "ICA_R", "M1_L", "M1_R", "BA")
COLLATERAL_GRADES = 4


@dataclass(frozen=True)
class Findings:
    """A case's stroke labels, named after their keys in `labels.json`.

    `occlusion` and `stenosis` are artery names. None means that the finding is absent.
    """

    occlusion: str | None
    stenosis: str | None
    collateral_grade: int | None
    mismatch: bool
