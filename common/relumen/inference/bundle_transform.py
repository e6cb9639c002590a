"""The base of the dictionary transforms that run a bundle inside a MONAI `Compose`."""

import copy
import os
import threading
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, cast

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch.utils.data import get_worker_info

from relumen.bundle.loader import load, validate_predictor_settings
from relumen.inference.predictor import Predictor


class BundleTransform[PredictorT: Predictor](MapTransform):
    """Replaces the values of `keys` with a predictor's results.

    Each process loads the predictor on its first call, so the transform can be pickled or forked.
    In a `DataLoader` worker, the default device is the CPU.
    """

    bundle_name: ClassVar[str]

    def __init__(
        self, keys: KeysCollection, allow_missing_keys: bool = False, **settings: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        validate_predictor_settings(self.bundle_name, settings)
        self.settings = settings
        self._locks: dict[int, threading.Lock] = {}  # by process ID
        self._predictors: dict[int, PredictorT] = {}  # likewise

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}, "_predictors": {}}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Return a copy of `data` with the results."""
        process_id = os.getpid()
        result = dict(data)
        with self._locks.setdefault(process_id, threading.Lock()):  # `CacheDataset` uses threads
            if process_id not in self._predictors:
                self._predictors[process_id] = self._load_predictor()
            self.update_data(self._predictors[process_id], result)
        return result

    @abstractmethod
    def update_data(self, predictor: PredictorT, data: dict[Hashable, Any]) -> None:
        """Replace the inputs in `data` with their results."""

    def _load_predictor(self) -> PredictorT:
        defaults = {"device": "cpu"} if get_worker_info() else {}
        with torch.random.fork_rng([]):  # weight initialisation consumes random numbers
            return cast("PredictorT", load(self.bundle_name, **(defaults | self.settings)))


def copy_metadata(result: MetaTensor, source: Any) -> MetaTensor:
    """Return a copy of `result` with its own affine, and the device and metadata of `source`.

    The applied operations are copied only if they can be inverted: on the grid of `source`.
    """
    device = source.device if isinstance(source, torch.Tensor) else "cpu"
    # The copy is a normal tensor, whereas an inference tensor cannot be used in training.
    volume = MetaTensor(result.as_tensor().to(device, copy=True))
    if isinstance(source, MetaTensor):
        volume.meta = copy.deepcopy(source.meta)
        if source.shape[-3:] == result.shape[-3:]:
            volume.applied_operations = copy.deepcopy(source.applied_operations)
    volume.affine = result.affine.clone()
    return volume
