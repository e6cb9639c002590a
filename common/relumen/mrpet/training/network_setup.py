"""Selection of the PET sampler and the PET reconstructor of a training run."""

import copy
from pathlib import Path

import torch

from relumen.inference.predictor import LoadedNetwork
from relumen.io.weights import DEFAULT_WEIGHTS
from relumen.mrpet.models.compact import CompactNetwork
from relumen.mrpet.models.joint import JointNetwork
from relumen.mrpet.reconstruction import (
    OsemPetReconstructor,
    PetReconstructor,
    create_network_pet_reconstructor,
)
from relumen.mrpet.training.dataset import Sampler


def select_pet_sampler(
    network: JointNetwork, learn_sampling: bool, patch_sampler: Sampler, sinogram_sampler: Sampler
) -> Sampler:
    """Choose sinograms for learned sampling and for networks with an EM step, else patches."""
    uses_images_only = network.get_pet_network() is not None and not learn_sampling
    return patch_sampler if uses_images_only else sinogram_sampler


def create_task_pet_reconstructor(
    network: JointNetwork,
    finetune_from: str | Path | None,
    bundle_root: str | Path,
    device: torch.device | str,
) -> PetReconstructor:
    """Create the PET reconstructor for the task heads' samples, before training starts.

    A run from scratch has no trained PET layers at that time, so it uses the shipped weights.
    """
    if network.get_pet_network() is None:
        return OsemPetReconstructor()
    source = copy.deepcopy(network) if finetune_from else CompactNetwork()
    loaded = LoadedNetwork(source, finetune_from or DEFAULT_WEIGHTS, bundle_root, device)
    return create_network_pet_reconstructor(loaded)
