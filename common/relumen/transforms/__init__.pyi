from .batch_random import (
    BatchRandom,
    add_volume_axes,
    compute_sample_max,
    compute_sample_mean,
    use_seed,
)
from .boxes import crop_or_pad
from .brain_mask import compute_brain_mask, compute_filled_support
from .contrast import limit_overshoot, refit_contrast
from .curves import sample_winding_curve
from .filters import (
    apply_axis_matrices,
    apply_gaussian_blur,
    blur_samples,
    compute_lanczos_matrix,
    downsample_gaussian,
    filter_samples,
    upsample_gaussian,
)
from .grid import Grid, interpolate_at
from .non_finite import fill_non_finite
from .random import sample_choice, sample_log_uniform, sample_smooth_field
from .random_contrast import remap_contrast
from .random_patches import PatchGeometrySampler
from .registration import coregister, estimate_rigid_motion, undo_motion
from .spheres import rasterise_spheres
from .symmetry import Symmetry
from .upsampling import upsample_cubic, upsample_linear, upsample_nearest
from .vessel_trees import VesselTreeSampler
from .zero_level import ZeroLevel, estimate_zero_level

__all__ = [
    "BatchRandom",
    "Grid",
    "PatchGeometrySampler",
    "Symmetry",
    "VesselTreeSampler",
    "ZeroLevel",
    "add_volume_axes",
    "apply_axis_matrices",
    "apply_gaussian_blur",
    "blur_samples",
    "compute_brain_mask",
    "compute_filled_support",
    "compute_lanczos_matrix",
    "compute_sample_max",
    "compute_sample_mean",
    "coregister",
    "crop_or_pad",
    "downsample_gaussian",
    "estimate_rigid_motion",
    "estimate_zero_level",
    "fill_non_finite",
    "filter_samples",
    "interpolate_at",
    "limit_overshoot",
    "rasterise_spheres",
    "refit_contrast",
    "remap_contrast",
    "sample_choice",
    "sample_log_uniform",
    "sample_smooth_field",
    "sample_winding_curve",
    "undo_motion",
    "upsample_cubic",
    "upsample_gaussian",
    "upsample_linear",
    "upsample_nearest",
    "use_seed",
]
