"""A transform's parameters and code as JSON data, so that a record changes when they do."""

import hashlib
import logging
import math
import pickle
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from relumen.bundle.monai_internals import get_referenced_globals
from relumen.bundle.package_copy import PACKAGE_DIRECTORY
from relumen.inference.bundle_transform import BundleTransform

_LIBRARY_DIRECTORIES: list[str | Path] = [
    PACKAGE_DIRECTORY,  # a record has its hash
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
]


def describe_state(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Return `value` as JSON data that is equal in any process for equal parameters and code.

    Arrays and user code are hashed, and library code is named. A value that cannot be inspected
    gets a unique description, so that its results never count as up to date.
    """
    if isinstance(value, Enum | Path | torch.dtype | torch.device | np.dtype | np.generic):
        return str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in ancestor_ids:
        return "recursive reference"
    describe = partial(describe_state, ancestor_ids=(*ancestor_ids, id(value)))
    match value:
        case Mapping():
            return {str(key): describe(item) for key, item in value.items()}
        case list() | tuple():
            return [describe(item) for item in value]
        case set() | frozenset():
            return sorted(map(describe, value), key=str)
        case torch.Tensor() | np.ndarray():
            return _describe_array(value)
        case Compose():  # without its random state, which differs between processes
            return describe({key: item for key, item in vars(value).items() if key != "R"})
        case logging.Logger():
            return value.name
        case BundleTransform():  # without its loaded predictors
            return describe([type(value), value.__getstate__()])
        case partial():
            return describe([value.func, value.args, value.keywords])
        case MethodType():
            return describe([value.__func__, value.__self__])
        case ModuleType() | type() | FunctionType():
            name = getattr(value, "__qualname__", value.__name__)
            code = _get_user_code(value)
            return name if code is None else f"{name}, SHA-256 {_hash_text(describe(code))}"
        case CodeType():
            return describe([value.co_code.hex(), value.co_names, value.co_consts])
    if attributes := getattr(value, "__dict__", None):
        return {"type": describe(type(value)), **describe(attributes)}
    try:
        return {"type": describe(type(value)), "sha256": _hash_text(pickle.dumps(value))}
    except (pickle.PicklingError, TypeError, AttributeError):
        return f"not comparable, {uuid.uuid4()}"


def _describe_array(value: torch.Tensor | np.ndarray[Any, Any]) -> dict[str, Any]:
    array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
    description = {
        "shape": list(array.shape),
        "dtype": str(array.dtype),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }
    return description | (
        {"affine": value.affine.tolist()} if isinstance(value, MetaTensor) else {}
    )


def _get_user_code(value: ModuleType | type | FunctionType) -> Any:
    """Return what determines the behaviour of `value`, or None if it belongs to a library."""
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        if _is_library_file(value.__code__.co_filename):
            # A library's wrapper may hold the user's function and arguments.
            return closure if closure and "<locals>" in value.__qualname__ else None
        referenced = get_referenced_globals(value, list(_iterate_code(value.__code__)))
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, referenced]
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    path = getattr(module, "__file__", None)
    if isinstance(value, ModuleType):
        if not path or _is_library_file(path):
            return None
        paths = Path(path).parent.rglob("*.py") if hasattr(value, "__path__") else [Path(path)]
        return [_hash_text(file.read_bytes()) for file in sorted(paths)]
    if value.__module__ in sys.builtin_module_names or (path and _is_library_file(path)):
        return None
    members = {
        name: getattr(item, "fget", getattr(item, "__func__", item))
        for name, item in vars(value).items()
        if isinstance(item, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return [members, value.__bases__]


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


def _is_library_file(path: str) -> bool:
    return path.startswith("<frozen") or any(map(Path(path).is_relative_to, _LIBRARY_DIRECTORIES))


def _hash_text(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
