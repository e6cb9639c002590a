from .critic_inputs import ThreePlaneSlices, get_whole_blocks
from .dataset import RandomPatchDataset
from .grid_patches import GridPatchDataset, compute_block_centres, crop_block
from .losses import (
    PerceptualLoss,
    compute_detail_loss,
    compute_lesion_loss,
    compute_log_mse_ratio,
    compute_masked_mse,
    compute_mse_ratio,
    compute_noise_map_loss,
    compute_texture_loss,
)
from .precleaning import ReferencePrecleaner
from .sample_images import plot_samples

__all__ = [
    "GridPatchDataset",
    "PerceptualLoss",
    "RandomPatchDataset",
    "ReferencePrecleaner",
    "ThreePlaneSlices",
    "compute_block_centres",
    "compute_detail_loss",
    "compute_lesion_loss",
    "compute_log_mse_ratio",
    "compute_masked_mse",
    "compute_mse_ratio",
    "compute_noise_map_loss",
    "compute_texture_loss",
    "crop_block",
    "get_whole_blocks",
    "plot_samples",
]
