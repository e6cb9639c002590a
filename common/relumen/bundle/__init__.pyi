from .initialisation import initialise_run
from .loader import build_component, find_bundle_root, load, validate_predictor_settings
from .monai_internals import get_image_loader, get_referenced_globals, get_running_config
from .overrides import create_unknown_key_error
from .package_copy import read_package_files
from .settings import (
    BidsInferenceSettings,
    DisablingFlag,
    InferenceSettings,
    SettingsModel,
    describe_values,
    get_flag_name,
    split_commas,
)
from .timing import run_timed

__all__ = [
    "BidsInferenceSettings",
    "DisablingFlag",
    "InferenceSettings",
    "SettingsModel",
    "build_component",
    "create_unknown_key_error",
    "describe_values",
    "find_bundle_root",
    "get_flag_name",
    "get_image_loader",
    "get_referenced_globals",
    "get_running_config",
    "initialise_run",
    "load",
    "read_package_files",
    "run_timed",
    "split_commas",
    "validate_predictor_settings",
]
