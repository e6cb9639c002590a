"""What every bundle's predictor shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import nn

from relumen.data.quality import QualityWarning
from relumen.io.weights import find_weights, load_weights
from relumen.runtime import InferenceEngine, Precision


@dataclass(frozen=True)
class Prediction:
    """A predictor's named result volumes, its measurements and its quality warnings."""

    volumes: dict[str, MetaTensor]
    measurements: dict[str, float]
    warnings: list[QualityWarning] = field(default_factory=list, kw_only=True)


class Predictor(ABC):
    """Maps named volumes to named volumes. It reads its weights, and touches no other file."""

    weights_sha256: str | None = None

    @abstractmethod
    def predict(self, volumes: Mapping[str, Any]) -> Prediction: ...

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The settings that determine the result, besides the input and the weights."""


class LoadedNetwork[NetworkT: nn.Module]:
    """A network with its weights, on its device, ready for inference."""

    def __init__(
        self,
        network: NetworkT,
        weights: str | Path,
        bundle_root: str | Path,
        device: torch.device | str,
        amp: bool = True,
        precision: str = Precision.INT8,
    ) -> None:
        self.device = torch.device(device)
        self.engine = InferenceEngine(self.device, precision, amp)
        self.weights_sha256: str | None = load_weights(network, find_weights(weights, bundle_root))
        self.weights_name = Path(str(weights)).name
        self.engine.prepare_network(network)
        self.network = network

    def get_provenance(self) -> dict[str, Any]:
        return {
            "network": type(self.network).__name__,
            "weights": self.weights_name,
            "device": str(self.device),
            "precision": self.engine.describe_precision(),
        }


class NetworkPredictor(LoadedNetwork[nn.Module], Predictor):
    """A predictor that runs one network through an inferer."""

    def __init__(
        self,
        network: nn.Module,
        inferer: Inferer,
        weights: str | Path,
        bundle_root: str | Path,
        device: torch.device | str,
        amp: bool = True,
        precision: str = Precision.INT8,
    ) -> None:
        super().__init__(network, weights, bundle_root, device, amp, precision)
        self.inferer = inferer

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.get_provenance(), "tiling": dict(vars(self.inferer))}
