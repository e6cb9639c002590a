"""All inspection of MONAI's stack frames and private attributes.

MONAI gives a config's components no reference to their parser, workflow or overrides, so these
are read from the local variables of its functions. A `RuntimeError` is raised if one has changed.
"""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai.bundle import ConfigParser
    from monai.transforms import LoadImage, LoadImaged

# `monai.bundle.load` does not give a config its own location. This is a config expression since
# the package cannot be imported until the bundle's directory is known.
BUNDLE_ROOT_EXPRESSION = (
    "$next(str(call.frame.f_locals['self'].config_root_path.resolve().parent)"
    " for call in inspect.stack(0)"
    " if type(call.frame.f_locals.get('self')).__name__ == 'ConfigWorkflow')"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


@dataclass(frozen=True)
class WorkflowCall:
    """The arguments of a call of `monai.bundle.create_workflow`, as `run` and `load` make it."""

    parser: "ConfigParser"
    config_files: list[str]
    overrides: dict[str, Any]


def find_workflow_call() -> WorkflowCall | None:
    """Return the `create_workflow` call that is initialising a config, if there is one."""
    from monai.bundle import ConfigWorkflow, create_workflow

    frames = (frame for frame in _iterate_callers() if frame.f_code is create_workflow.__code__)
    if (frame := next(frames, None)) is None:
        return None
    workflow_parameters = inspect.signature(ConfigWorkflow).parameters
    arguments = _get_local(frame, "_args")
    return WorkflowCall(
        _get_local(frame, "workflow_").parser,
        _list_config_files(_get_local(frame, "config_file")),
        {key: value for key, value in arguments.items() if key not in workflow_parameters},
    )


def get_running_config() -> dict[str, Any]:
    """Return the config that is being executed as plain data, or `{}` outside a config.

    References to scalar values are resolved, and credentials are removed from URLs.
    """
    from monai.bundle import ConfigParser

    for frame in _iterate_callers():
        if isinstance(parser := frame.f_locals.get("self"), ConfigParser):
            keys = [key for key in parser.get() if key != parser.meta_key]
            return {key: _resolve_item(parser, key) for key in keys}
    return {}


def get_referenced_globals(function: FunctionType, codes: Sequence[CodeType]) -> dict[str, Any]:
    """Return the globals that `codes`, the code objects of `function`, refer to.

    A config expression reads each `@reference` from one global that holds the whole config. Only
    the entries that it reads are returned.
    """
    from monai.bundle import ReferenceResolver

    names = [name for code in codes for name in code.co_names]
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    if references := values.get(ReferenceResolver._vars):
        texts = [item for code in codes for item in code.co_consts if isinstance(item, str)]
        values[ReferenceResolver._vars] = {
            key: references[key] for key in texts if key in references
        }
    return values


def get_image_loader(transform: "LoadImaged") -> "LoadImage":
    """Return the array transform that holds the reading options of `transform`."""
    return transform._loader


def _iterate_callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _get_local(frame: FrameType, name: str) -> Any:
    if name not in frame.f_locals:
        raise RuntimeError(
            f"this MONAI version is not supported: {frame.f_code.co_name} has no variable {name}"
        )
    return frame.f_locals[name]


def _list_config_files(config_file: Any) -> list[str]:
    if isinstance(config_file, list | tuple):
        return [str(path) for path in config_file]
    return [str(config_file)] if Path(config_file).is_file() else str(config_file).split(",")


def _resolve_item(parser: "ConfigParser", key: str) -> Any:
    import torch

    resolved = parser.ref_resolver.resolved_content.get(key)
    if isinstance(resolved, str | Path | torch.device):
        return _URL_CREDENTIALS.sub("", str(resolved))
    if isinstance(resolved, int | float):
        return resolved
    item = parser[key]
    if isinstance(item, dict):
        return {name: _resolve_item(parser, f"{key}::{name}") for name in item}
    if isinstance(item, list):
        return [_resolve_item(parser, f"{key}::{index}") for index in range(len(item))]
    if isinstance(item, str) and item.startswith("@") and item[1:] in parser:
        target = _resolve_item(parser, item[1:])
        is_component = isinstance(target, dict) and "_target_" in target
        return item if is_component else target
    return item
