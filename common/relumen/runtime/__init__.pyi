from .allocator import enable_memory_reuse, retain_freed_memory
from .device import (
    get_default_device,
    get_reduced_dtype,
    guard_thin_volume,
    scale_tile_size,
    to_device,
    use_mixed_precision,
)
from .distributed import all_gather, get_world_size, shard
from .engine import InferenceEngine, Precision
from .progress import track_progress

__all__ = [
    "InferenceEngine",
    "Precision",
    "all_gather",
    "enable_memory_reuse",
    "get_default_device",
    "get_reduced_dtype",
    "get_world_size",
    "guard_thin_volume",
    "retain_freed_memory",
    "scale_tile_size",
    "shard",
    "to_device",
    "track_progress",
    "use_mixed_precision",
]
