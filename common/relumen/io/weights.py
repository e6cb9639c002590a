"""Weights on disk: a bare state dict, saved on the CPU."""

import copy
import hashlib
import io
from pathlib import Path
from typing import Any

import torch
from torch import nn

from relumen.errors import RelumenError
from relumen.io.atomic import write_bytes

DEFAULT_WEIGHTS = "default"


def find_weights(weights: str | Path, bundle_root: str | Path) -> Path:
    """Resolve the name of shipped weights, such as `default` or `smooth`, or a path, to a file."""
    shipped = {
        DEFAULT_WEIGHTS if path.stem == "model" else path.stem: path
        for path in sorted(Path(bundle_root, "models").glob("*.pt"))
    }
    path = shipped.get(str(weights), Path(str(weights)))
    if not path.is_file() and not shipped:
        raise RelumenError(f"{weights}: no such file, and bundle_root {bundle_root} has no models")
    if not path.is_file():
        raise RelumenError(
            f"{weights}: no such weights; give a file or one of: {', '.join(shipped)}"
        )
    return path


def load_weights(network: nn.Module, path: Path) -> str:
    """Load the file into the network, and return the file's SHA-256."""
    state = read_tensors(path)
    try:
        network.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        class_name = type(network).__name__
        raise RelumenError(
            f"{path}: these weights do not fit the configured {class_name}"
        ) from error
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise RelumenError(f"{path}: has weights that are not finite")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def blend_weights(network: nn.Module, path: Path, alpha: float) -> str:
    """Interpolate from the network's weights (`alpha` 0) to the file's (1); return its SHA-256."""
    target_network = copy.deepcopy(network)
    sha256 = load_weights(target_network, path)
    with torch.no_grad():
        for parameter, target in zip(
            network.parameters(), target_network.parameters(), strict=True
        ):
            parameter.lerp_(target, alpha)
    return sha256


def save_weights(network: nn.Module, path: Path) -> None:
    """Save the network's state dict, with its tensors on the CPU."""
    write_tensors({name: value.cpu() for name, value in network.state_dict().items()}, path)


def read_tensors(path: Path) -> Any:
    """Read a torch file without running any code in it."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise any exception type
        raise RelumenError(f"{path}: damaged, or not a torch file of plain tensors") from error


def write_tensors(content: dict[str, Any], path: Path) -> None:
    """Write a torch file atomically."""
    # Through memory, so that a full disk raises OSError and the bytes do not depend on the name.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())
