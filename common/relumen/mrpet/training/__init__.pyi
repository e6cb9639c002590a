from .critics import CriticLayers, PathCritic, VesselCriticInput, create_global_critic_input
from .dataset import MrPetDataset, get_stage_epochs
from .image_losses import (
    VggLoss,
    compute_l1_loss,
    compute_log_pixel_loss,
    compute_min_psnr,
    compute_min_ssim,
    compute_topology_loss,
)
from .joint_patches import JointPatchSampler
from .mr_patches import MrPatchSampler
from .network_setup import create_task_pet_reconstructor, select_pet_sampler
from .pet_losses import (
    compute_content_loss,
    compute_lesion_loss,
    compute_mr_leakage_loss,
    compute_noise_map_loss,
)
from .sample_images import plot_samples
from .sampling import LearnedSampling
from .sinogram_patches import SinogramPatchSampler
from .task_losses import compute_task_loss
from .task_samples import TaskSampler
from .training_model import TrainingModel
from .uptake_patches import UptakePatchSampler

__all__ = [
    "CriticLayers",
    "JointPatchSampler",
    "LearnedSampling",
    "MrPatchSampler",
    "MrPetDataset",
    "PathCritic",
    "SinogramPatchSampler",
    "TaskSampler",
    "TrainingModel",
    "UptakePatchSampler",
    "VesselCriticInput",
    "VggLoss",
    "compute_content_loss",
    "compute_l1_loss",
    "compute_lesion_loss",
    "compute_log_pixel_loss",
    "compute_min_psnr",
    "compute_min_ssim",
    "compute_mr_leakage_loss",
    "compute_noise_map_loss",
    "compute_task_loss",
    "compute_topology_loss",
    "create_global_critic_input",
    "create_task_pet_reconstructor",
    "get_stage_epochs",
    "plot_samples",
    "select_pet_sampler",
]
