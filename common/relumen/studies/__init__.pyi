from .flair_baselines import run_ants, run_bm4d, run_non_local_means
from .mrpet_baselines import crop_central_slab

__all__ = ["crop_central_slab", "run_ants", "run_bm4d", "run_non_local_means"]
