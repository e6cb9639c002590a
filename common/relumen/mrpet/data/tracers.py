"""Classification of PET tracers by their free-text name or DICOM code."""

import re
import unicodedata

# Water, butanol, carbon dioxide and ammonia in DICOM's CID 4021: SNOMED CT and legacy SRT codes.
_PERFUSION_CODES = (
    *("129505000", "422540000", "129507008", "129508003"),
    *("C-B1039", "C-B07DC", "C-B103B", "C-B103C"),
)
# The patterns match lower-case text without spaces or punctuation: "H2[15O]" is "h215o".
_COMPOUNDS = (
    r"(?:oxygen|radio)?water|wasser|eau|agua|acqua|aqua|h2(?:15)?[o0](?:15)?|15oh2",
    r"(?:11c|c11)?[n1]?butanol(?:11c|c11)?",
    r"carbondioxide|c(?:15)?o2|c15oo|co15o",
    r"ammonia[ck]?|ammonium|(?:13)?nh[34]",
    r"perfusion|r?cbf|bloodflow",
)
_QUALIFIERS = (
    r"15o(?:xygen)?|o(?:xygen)?15|13n(?:itrogen)?|n(?:itrogen)?13",
    r"(?:radio)?labell?ed|radioactive|tracer|pet|brain|cerebral|dynamic|scan|study",
    r"bolus|injection|infusion|inhalation|inhaled|intravenous|iv|gas|solution|saline|sterile|usp",
    r"rest|stress|baseline|pre|post|acetazolamide|diamox|in|for|of|with",
)
_COMPOUND = "|".join(_COMPOUNDS)
_QUALIFIER = "|".join(_QUALIFIERS)
_PERFUSION_NAME = re.compile(f"(?:{_QUALIFIER})*(?:{_COMPOUND})(?:{_COMPOUND}|{_QUALIFIER})*")
_DOSE = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)?\s*(?:[kmg]bq|mci|ml)\b")


def is_perfusion_tracer(tracer: str | None) -> bool:
    """Return whether `tracer` names a brain perfusion tracer, and no other compound.

    Any unknown word gives False, so "FDG in water" and "18F water phantom" do not match.
    """
    # NFKC converts superscripts and subscripts to plain digits.
    text = unicodedata.normalize("NFKC", tracer or "").strip()
    if text.upper() in _PERFUSION_CODES:
        return True
    letters_and_digits = re.sub(r"[\W_]", "", _DOSE.sub("", text.casefold()))
    return _PERFUSION_NAME.fullmatch(letters_and_digits) is not None
