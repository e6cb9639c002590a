from .adversary import Adversary
from .checkpoints import CheckpointHandler
from .cohort import Cohort
from .curriculum import Plateau, Stage, Threshold
from .optimizers import KernelMuon, get_non_kernel_parameters
from .progress import ProgressHandler
from .sample_images import plot_sample_rows
from .split import is_split, split_by_subject
from .stored_version import match_stored_version
from .tracking import TrackingHandler, train_tracked
from .trainer import StagedTrainer, TrainerEvents

__all__ = [
    "Adversary",
    "CheckpointHandler",
    "Cohort",
    "KernelMuon",
    "Plateau",
    "ProgressHandler",
    "Stage",
    "StagedTrainer",
    "Threshold",
    "TrackingHandler",
    "TrainerEvents",
    "get_non_kernel_parameters",
    "is_split",
    "match_stored_version",
    "plot_sample_rows",
    "split_by_subject",
    "train_tracked",
]
