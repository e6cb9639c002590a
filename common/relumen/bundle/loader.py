"""Locating the shipped bundles, and building the components of their inference configs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relumen.bundle.overrides import EXPRESSION_PREFIXES, validate_overrides
from relumen.bundle.package_copy import PACKAGE_DIRECTORY
from relumen.errors import RelumenError, find_cause

if TYPE_CHECKING:
    from monai.bundle import ConfigParser

    from relumen.inference.predictor import Predictor


def find_bundle_root(name: str) -> Path:
    """Return a bundle's directory: in the wheel, around an unzipped package, or in a checkout."""
    directory = PACKAGE_DIRECTORY / "shipped"
    if not directory.is_dir():
        is_unzipped = (PACKAGE_DIRECTORY.parent / "configs").is_dir()
        root = PACKAGE_DIRECTORY.parents[1]
        directory = root if is_unzipped else root / "bundles"
    names = sorted(path.parents[1].name for path in directory.glob("*/configs/inference.yaml"))
    if name not in names:
        raise RelumenError(f"{name}: no such bundle; choose from: {', '.join(names)}")
    return directory / name


def build_component(bundle: str | Path, component: str, /, **settings: Any) -> Any:
    """Instantiate a component of a bundle's `inference.yaml`.

    Args:
        bundle: The name of a shipped bundle, or a bundle's directory as a `Path`.
        component: A key of the config, such as `predictor` or `evaluator`.
        **settings: Overrides of the config's settings. Text is never evaluated.
    """
    parser = _create_parser(bundle, settings)
    try:
        return parser.get_parsed_content(component)
    except RuntimeError as error:
        if cause := find_cause(error):
            raise cause from None
        raise


def load(name: str, **settings: Any) -> "Predictor":
    """Load a bundle's predictor.

    Args:
        name: `hdngan_flair`, `4dflow_wgan` or `mrpet_vascular`.
        **settings: Settings of the bundle's `inference.yaml`, such as `weights="smooth"`.
            `preprocessing` and `postprocessing` take MONAI dictionary transforms.
    """
    predictor: Predictor = build_component(name, "predictor", **settings)
    return predictor


def validate_predictor_settings(name: str, settings: Mapping[str, Any]) -> None:
    """Raise unless `settings` are valid, and the predictor of the bundle `name` uses each."""
    config = _create_parser(name, {}).get()
    used_keys = ["predictor"]
    for key in used_keys:  # the referenced keys are appended during the iteration
        used_keys += set(re.findall(r"@(\w+)", str(config[key]))) - set(used_keys)
    _create_parser(name, settings)
    if unused_keys := settings.keys() - set(used_keys):
        raise RelumenError(
            f"{min(unused_keys)}: applies only to a run from files to files, not to a transform"
        )


def _create_parser(bundle: str | Path, settings: Mapping[str, Any]) -> "ConfigParser":
    from monai.bundle import ConfigParser

    root = bundle if isinstance(bundle, Path) else find_bundle_root(bundle)
    parser = ConfigParser()
    parser.read_config(root / "configs" / "inference.yaml")
    literals = {key: _protect_from_evaluation(value) for key, value in settings.items()}
    parser.update({"bundle_root": root, **validate_overrides(literals, parser.get())})
    return parser


def _protect_from_evaluation(value: Any) -> Any:
    """Convert text that MONAI would evaluate to a `Path`, which it leaves unchanged."""
    is_expression = isinstance(value, str) and value.startswith(EXPRESSION_PREFIXES)
    return Path(value) if is_expression else value
