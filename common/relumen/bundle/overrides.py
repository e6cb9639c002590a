"""Validation of the settings that users override, on the command line or in an overlay."""

import difflib
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter, ValidationError

from relumen.bundle.monai_internals import WorkflowCall
from relumen.bundle.settings import SettingsModel, describe_validation_error
from relumen.errors import RelumenError

EXPRESSION_PREFIXES = ("$", "@", "%")  # MONAI evaluates text that starts with one
_MODEL_KEY = "settings_model"
_KEY_SEPARATOR = re.compile("::|#")
_NULL_WORDS = ("null", "none")
_PATH_SETTINGS = frozenset({
    "bundle_root", "dataset_dir", "finetune_from", "mask", "output_dir", "planes",
    "precleaning_weights", "smooth_weights", "vgg_weights", "weights",
})  # fmt: skip
_LABEL_SETTINGS = frozenset({"participant_label"})
_NULLABLE_TEXT_SETTINGS = frozenset({"precleaning_weights"})
_UNTYPED_SETTINGS = frozenset({"validation"})  # a fraction, or the names of subjects
# MONAI's commands read these keys, so a config does not refer to them.
_MONAI_KEYS = frozenset({
    "_meta_", "export", "finalize", "imports", "initialize", "input_shape", "run",
})  # fmt: skip


def validate_overrides(overrides: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert top-level `overrides` of `config` to their settings' types.

    A setting is validated by the config's `settings_model`, or else by the type of its default.

    Raises:
        RelumenError: If a key is unknown or a value is invalid.
    """
    for key in overrides:
        _require_known_key(key, config, config)
    literals = {
        key: None if _is_null_word(key, value, config.get(key)) else value
        for key, value in overrides.items()
        if not _is_expression(value)
    }
    model: type[SettingsModel] = SettingsModel
    if _MODEL_KEY in config:
        model = resolve_name(config[_MODEL_KEY])
    settings = model(**{key: literals[key] for key in literals.keys() & model.model_fields.keys()})
    validated = {
        key: getattr(settings, key)
        if key in model.model_fields
        else _convert_like_default(key, value, config.get(key))
        for key, value in literals.items()
    }
    return {**overrides, **validated}


def validate_workflow_call(call: WorkflowCall) -> None:
    """Validate the overlays and overrides of `call`, and convert the overrides in its parser.

    MONAI itself accepts any key, so a misspelled one would be ignored.
    """
    from monai.bundle import ConfigParser

    config = ConfigParser.load_config_files(call.config_files)
    base_config, *overlays = map(ConfigParser.load_config_file, call.config_files)
    for overlay, path in zip(overlays, call.config_files[1:], strict=True):
        for key in overlay:
            try:
                _validate_overlay_key(key.removeprefix("+"), call, base_config, config)
            except RelumenError as error:
                raise RelumenError(f"{path}: {error}") from None

    overrides = {}
    for key, value in call.overrides.items():
        if _KEY_SEPARATOR.search(key):
            _validate_nested_key(key, call)
        else:
            overrides[key] = _restore_argument(key, value)
    call.parser.update(validate_overrides(overrides, config))
    call.parser.parse(reset=True)


def _validate_overlay_key(
    key: str, call: WorkflowCall, base_config: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    if _KEY_SEPARATOR.search(key):
        _validate_nested_key(key, call)
    else:
        _require_known_key(key, base_config, {**config, **call.overrides})


def _require_known_key(key: str, base_config: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """Raise unless `base_config` has `key`, or `config` refers to it."""
    is_referenced = re.search(rf"[@%]{re.escape(key)}\b", str(config))
    if key not in base_config and key not in _MONAI_KEYS and not is_referenced:
        raise create_unknown_key_error(key, base_config, "no such setting")


def _validate_nested_key(key: str, call: WorkflowCall) -> None:
    """Raise if `key` names an argument that one of the package's components does not have."""
    *parent_keys, name = _KEY_SEPARATOR.split(key)
    parent = call.parser.get("::".join(parent_keys))
    if not (isinstance(parent, dict) and str(parent.get("_target_")).startswith("relumen.")):
        return
    parameters = inspect.signature(resolve_name(parent["_target_"])).parameters
    if name not in parameters and not name.startswith("_"):
        raise create_unknown_key_error(name, parameters, f"no such setting of {parent['_target_']}")


def create_unknown_key_error(key: str, known_keys: Iterable[str], reason: str) -> RelumenError:
    """Return an error for `key` that suggests the most similar of `known_keys`."""
    nearest = difflib.get_close_matches(key.lower(), list(known_keys), n=1, cutoff=0)
    return RelumenError(f"{key}: {reason}; the nearest is {', '.join(nearest) or 'none'}")


def _is_expression(value: Any) -> bool:
    is_component = isinstance(value, dict) and "_target_" in value
    return is_component or (isinstance(value, str) and value.startswith(EXPRESSION_PREFIXES))


def _is_null_word(key: str, value: Any, default: Any) -> bool:
    is_nullable = type(default) in (type(None), int, float) or key in _NULLABLE_TEXT_SETTINGS
    return is_nullable and str(value).lower() in _NULL_WORDS


def _convert_like_default(key: str, value: Any, default: Any) -> Any:
    if value is None or key in _UNTYPED_SETTINGS or not isinstance(default, int | float):
        return value
    try:
        converted = TypeAdapter(bool if isinstance(default, bool) else float).validate_python(value)
    except ValidationError as error:
        raise RelumenError(describe_validation_error(error, key)) from None
    is_count = type(default) is int and float(converted).is_integer()
    return int(converted) if is_count else converted


def _restore_argument(key: str, value: Any) -> Any:
    """Return a path or label as it was typed. MONAI's command line parses `2024.10` as 2024.1."""
    if isinstance(value, str | dict) or (text := _get_raw_argument(key)) is None:
        return value
    if key in _LABEL_SETTINGS:
        return text
    if key not in _PATH_SETTINGS:
        return value
    is_path_list = isinstance(value, list) and not Path(text).exists()
    return value if is_path_list else Path(text)


def _get_raw_argument(key: str) -> str | None:
    arguments = [
        item
        for argument in sys.argv
        for item in (argument.split("=", 1) if argument.startswith("--") else [argument])
    ]
    flag = f"__{key}"
    texts = [text for name, text in itertools.pairwise(arguments) if name.replace("-", "_") == flag]
    return texts[-1] if texts and not texts[-1].startswith("--") else None
