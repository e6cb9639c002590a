from .centring import centre_kspace
from .dead_coils import find_dead_coils
from .drift import deconvolve_drift, estimate_drift
from .grappa import fill_by_grappa
from .slab_merging import merge_slabs
from .spikes import repair_gridded_spikes, repair_spikes

__all__ = [
    "centre_kspace",
    "deconvolve_drift",
    "estimate_drift",
    "fill_by_grappa",
    "find_dead_coils",
    "merge_slabs",
    "repair_gridded_spikes",
    "repair_spikes",
]
