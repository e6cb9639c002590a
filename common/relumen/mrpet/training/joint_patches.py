"""Registered MR and PET patches, for a network that couples the modalities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nibabel import affines
from numpy.random import Generator
from torch import Tensor

from relumen.data.types import Float64Array
from relumen.mrpet.data.references import Reference
from relumen.mrpet.training.augmentation import apply_elastic_deformation, augment_intensity
from relumen.mrpet.training.mr_patches import MrPatchSampler, MrSource
from relumen.mrpet.training.sinogram_patches import PetSource, SinogramPatchSampler
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.random import sample_choice

JointSource = tuple[MrSource, PetSource, Float64Array]


@dataclass(frozen=True)
class JointPatchSampler:
    """Samples an MR patch and a PET patch with the same centre in one subject."""

    mr: MrPatchSampler
    pet: SinogramPatchSampler

    def create_source(self, reference: Reference) -> JointSource | None:
        mr = self.mr.create_source(reference)
        pet = self.pet.create_source(reference)
        if mr is None or pet is None or reference.mra is None or reference.pet is None:
            return None
        return mr, pet, np.linalg.solve(reference.pet.affine.numpy(), reference.mra.affine.numpy())

    def sample_example(
        self, sources: Sequence[JointSource], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        is_high_resolution = sample_choice(batch_rng, sources)[0].is_high_resolution
        matching = [
            source for source in sources if source[0].is_high_resolution == is_high_resolution
        ]
        mr, pet, to_pet = sample_choice(rng, matching)
        scale_factor = 2 if is_high_resolution else 1
        sizes = np.multiply(self.mr.shape, scale_factor)
        centre = mr.sample_centre(rng)
        mr_corner = centre - sizes // 2
        pet_corner = (
            affines.apply_affine(to_pet, centre).round().astype(int) - np.array(self.pet.shape) // 2
        )
        mr_patch = crop_or_pad(mr.voxels, mr_corner.tolist(), sizes.tolist()).float()
        if rng.random() < 0.3:
            # The displacement is far below a PET voxel, so the modalities stay registered.
            mr_patch = apply_elastic_deformation(mr_patch, rng, 1.0)
        mr_patch = augment_intensity(mr_patch, rng)
        frames = crop_or_pad(pet.sample_frames(rng), pet_corner.tolist(), self.pet.shape)
        matrix = to_pet @ affines.from_matvec(scale_factor * np.eye(3), mr_corner)
        matrix[:3, 3] -= pet_corner
        return {
            **self.mr.sample_acquisition(
                mr_patch, is_high_resolution, mr.is_high_resolution, batch_rng, rng
            ),
            **self.pet.simulate_acquisition(frames, batch_rng, rng),
            "mr_to_pet": torch.from_numpy(matrix).float(),
        }
