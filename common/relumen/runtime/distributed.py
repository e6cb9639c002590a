"""Communication between the processes of `torchrun`; no-ops in a single process."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

PROCESS_GROUP_TIMEOUT = timedelta(days=7)  # one rank's cases may take far longer than another's


def get_world_size() -> int:
    """Return the number of processes, which is 1 without `torchrun`."""
    return int(os.environ["WORLD_SIZE"]) if distributed.is_torchelastic_launched() else 1


def get_rank() -> int:
    """Return this process's index among all processes."""
    return int(os.environ["RANK"]) if get_world_size() > 1 else 0


def get_local_rank() -> int:
    """Return this process's index on its machine."""
    return int(os.environ["LOCAL_RANK"]) if get_world_size() > 1 else 0


def is_main_process() -> bool:
    """Return whether this process has rank 0."""
    return get_rank() == 0


def shard[T](items: Sequence[T]) -> list[T]:
    """Return the items that this rank processes."""
    return list(items)[get_rank() :: get_world_size()]


def all_gather[T](local_value: T) -> list[T]:
    """Return each rank's `local_value`, in rank order. It blocks until every rank has called it."""
    if get_world_size() == 1:
        return [local_value]
    init_process_group()
    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, local_value)
    return values


def init_process_group() -> None:
    """Join the process group, once, if there are several processes."""
    if get_world_size() > 1 and not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "cpu:gloo"
        distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
        atexit.register(distributed.destroy_process_group)
