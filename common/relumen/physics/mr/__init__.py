"""Corrections of raw MR data, and the merging of reconstructed slabs."""

from relumen.physics.mr.dead_coils import find_dead_coils
from relumen.physics.mr.drift import deconvolve_drift, estimate_drift
from relumen.physics.mr.slab_merging import merge_slabs
from relumen.physics.mr.spikes import repair_gridded_spikes, repair_spikes

__all__ = [
    "deconvolve_drift",
    "estimate_drift",
    "find_dead_coils",
    "merge_slabs",
    "repair_gridded_spikes",
    "repair_spikes",
]
