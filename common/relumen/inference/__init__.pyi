from .batch import NamedCase, process_cases, run_cases
from .bids_discovery import BidsCaseFinder
from .bundle_transform import BundleTransform, copy_metadata
from .cases import BidsOrigin, Case, InvalidCase
from .discovery import CaseFinder
from .input_checks import check_nifti_orientation, check_non_finite_voxels
from .predictor import LoadedNetwork, NetworkPredictor, Prediction, Predictor
from .provenance import describe_run, is_unmodified_result, read_record
from .runner import CaseResult, InferenceRunner
from .tiling import HaloInferer, PatchInferer
from .transform_chain import TransformChain, from_channel_first, resample_like, to_channel_first

__all__ = [
    "BidsCaseFinder",
    "BidsOrigin",
    "BundleTransform",
    "Case",
    "CaseFinder",
    "CaseResult",
    "HaloInferer",
    "InferenceRunner",
    "InvalidCase",
    "LoadedNetwork",
    "NamedCase",
    "NetworkPredictor",
    "PatchInferer",
    "Prediction",
    "Predictor",
    "TransformChain",
    "check_nifti_orientation",
    "check_non_finite_voxels",
    "copy_metadata",
    "describe_run",
    "from_channel_first",
    "is_unmodified_result",
    "process_cases",
    "read_record",
    "resample_like",
    "run_cases",
    "to_channel_first",
]
