from .dataset import FlowPatchDataset
from .losses import (
    LumenCriticInput,
    compute_flow_loss,
    compute_log_region_loss,
    compute_lumen_dice,
    compute_lumen_loss,
    compute_mean_relative_error,
    compute_three_region_mse,
)
from .sample_images import plot_samples
from .shear_loss import compute_shear_loss

__all__ = [
    "FlowPatchDataset",
    "LumenCriticInput",
    "compute_flow_loss",
    "compute_log_region_loss",
    "compute_lumen_dice",
    "compute_lumen_loss",
    "compute_mean_relative_error",
    "compute_shear_loss",
    "compute_three_region_mse",
    "plot_samples",
]
