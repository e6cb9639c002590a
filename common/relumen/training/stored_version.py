"""Matching a network's layers to the state that a training run will load."""

from pathlib import Path

from torch import nn

from relumen.io.weights import find_weights, read_tensors
from relumen.training.checkpoints import CHECKPOINT_NAME


def match_stored_version[NetworkT: nn.Module](
    network: NetworkT,
    output_dir: str | Path,
    finetune_from: str | Path | None,
    bundle_root: str | Path,
) -> NetworkT:
    """Call any `network.match_version` with the stored keys, before optimisers exist."""
    checkpoint_path = Path(str(output_dir), CHECKPOINT_NAME)
    if (match_version := getattr(network, "match_version", None)) is None:
        return network
    if checkpoint_path.exists():
        match read_tensors(checkpoint_path):
            case {"parts": {"averaged": dict(state)}}:
                match_version(state)
    elif finetune_from:
        match read_tensors(find_weights(finetune_from, bundle_root)):
            case dict(state):
                match_version(state)
    return network
