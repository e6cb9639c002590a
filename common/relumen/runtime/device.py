"""Device selection and mixed precision."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from relumen.runtime import distributed

_MAX_THIN_VOXELS = 4  # which a stride of 2 halves
_MAX_MEMORY_RATIO = 8  # beyond it, a tile's features would have more than 2**31 values
_REFERENCE_GPU_BYTES = 6e9


def get_default_device() -> torch.device:
    """Return a GPU if there is one; under `torchrun`, a separate one for each local rank."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if distributed.get_world_size() > 1:
        torch.cuda.set_device(distributed.get_local_rank() % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def get_reduced_dtype(device: torch.device) -> torch.dtype | None:
    """Return the device's native 16-bit type, if any; an emulated one is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


def use_mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return an autocast context, which is disabled if `device` has no native 16-bit type."""
    dtype = get_reduced_dtype(device) if enabled else None
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def guard_thin_volume(volume: Tensor) -> AbstractContextManager[object]:
    """Turn mixed precision off while a CPU trains on a `volume` that is only a few voxels thick.

    oneDNN's bfloat16 weight gradients are wrong, or NaN, on features one or two voxels thick.
    """
    is_cpu_training = torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
    if is_cpu_training and min(volume.shape[2:]) <= _MAX_THIN_VOXELS:
        return torch.autocast("cpu", enabled=False)
    return nullcontext()


def scale_tile_size(cpu_voxels: int, device: torch.device, gpu_gain: int = 1) -> int:
    """Scale a tile's voxel count to `device`, given that `gpu_gain * cpu_voxels` fit in 6 GB."""
    if device.type != "cuda":
        return cpu_voxels
    memory_ratio = torch.cuda.get_device_properties(device).total_memory / _REFERENCE_GPU_BYTES
    return int(cpu_voxels * gpu_gain * min(memory_ratio, _MAX_MEMORY_RATIO))


def to_device(device: torch.device | str, tensor: Tensor) -> Tensor:
    """Copy `tensor` to `device`; to a GPU asynchronously from pinned memory, which is faster."""
    if torch.device(device).type != "cuda" or tensor.is_cuda:
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)
