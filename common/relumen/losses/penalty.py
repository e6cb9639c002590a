"""L2 regularisation."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn


def sum_squared_weights(network: nn.Module) -> Tensor:
    """Return the squared L2 norm of all parameters of `network`."""
    return torch.stack([parameter.square().sum() for parameter in network.parameters()]).sum()


@dataclass(frozen=True)
class WeightPenalty:
    """The sum of a network's squared parameters, as a loss function."""

    network: nn.Module

    def __call__(self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        return sum_squared_weights(self.network)
