from .discovery import PairFiles, find_pairs
from .references import SparseReferenceFlow, check_pair, load_reference
from .regions import split_wall_and_core
from .velocity_convention import VelocityConvention, require_unit, validate_velocity_range

__all__ = [
    "PairFiles",
    "SparseReferenceFlow",
    "VelocityConvention",
    "check_pair",
    "find_pairs",
    "load_reference",
    "require_unit",
    "split_wall_and_core",
    "validate_velocity_range",
]
