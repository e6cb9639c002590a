"""Data-parallel training on several ranks."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from relumen.runtime import distributed


def wrap_data_parallel(module: nn.Module) -> nn.Module:
    """Wrap `module` to average the gradients of its currently trainable parameters over ranks."""
    if distributed.get_world_size() == 1:
        return module
    distributed.init_process_group()
    # The submodules that a batch uses depend on its content.
    return DistributedDataParallel(module, find_unused_parameters=True)


def iterate_rank_batches(first_step: int, batch_size: int) -> Iterator[range]:
    """Yield this rank's sample indices; the ranks' batches of a step form one contiguous range."""
    for batch_index in itertools.count(
        first_step * distributed.get_world_size() + distributed.get_rank(),
        distributed.get_world_size(),
    ):
        yield range(batch_index * batch_size, (batch_index + 1) * batch_size)


def seed_step(seed: int, step: int) -> None:
    """Seed each rank from `step`, since a checkpoint holds only one rank's random state."""
    if distributed.get_world_size() > 1:
        torch.manual_seed(
            np.random.default_rng([seed, step, distributed.get_rank()]).integers(2**62)
        )
