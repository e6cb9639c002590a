from .dataset import BidsImage, InvalidImage, find_dataset_root, find_images, normalise_path
from .derivatives import Derivative, ResultFile, publish_derivatives, read_provenance
from .description import prepare_derivative_dataset
from .names import BidsName
from .participants import match_participants

__all__ = [
    "BidsImage",
    "BidsName",
    "Derivative",
    "InvalidImage",
    "ResultFile",
    "find_dataset_root",
    "find_images",
    "match_participants",
    "normalise_path",
    "prepare_derivative_dataset",
    "publish_derivatives",
    "read_provenance",
]
