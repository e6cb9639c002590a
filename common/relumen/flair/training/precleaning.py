"""Removal of the references' intrinsic noise before training."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from relumen.bundle.loader import build_component
from relumen.flair.inference.predictor import FlairPredictor
from relumen.io.weights import read_tensors, write_tensors

FORMAT_VERSION = 1


class ReferencePrecleaner:
    """Denoises references with `weights`, and caches each result for resumed runs.

    `strength` is above 1 since the network learns to retain any real noise left in its targets.
    """

    def __init__(
        self,
        weights: str | Path,
        bundle_root: str | Path,
        output_dir: str | Path,
        device: torch.device | str,
        strength: float = 1.3,
    ) -> None:
        settings = {"weights": weights, "device": device, "amp": False, "strength": strength}
        with torch.random.fork_rng([]):  # weight initialisation consumes random numbers
            self.predictor: FlairPredictor = build_component(
                Path(bundle_root), "predictor", **settings
            )
        self.cache_directory = Path(str(output_dir), "precleaned")

    def __call__(self, reference: Tensor) -> Tensor:
        digest = hashlib.sha256(reference.numpy().tobytes())
        digest.update(
            f"{FORMAT_VERSION} {self.predictor.weights_sha256} {self.predictor.strength}".encode()
        )
        path = self.cache_directory / f"{digest.hexdigest()}.pt"
        if not path.exists():
            voxels = self.predictor(reference).as_tensor().half()
            write_tensors({"format_version": FORMAT_VERSION, "voxels": voxels}, path)
        precleaned: Tensor = read_tensors(path)["voxels"]
        return precleaned
