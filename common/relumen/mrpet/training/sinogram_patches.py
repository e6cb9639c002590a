"""Simulated acquisitions of patches of reference PET images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from relumen.data.sinogram import Scanner
from relumen.mrpet.data.references import Reference
from relumen.mrpet.reconstruction.mr_guidance import compute_mr_guidance
from relumen.mrpet.simulation.pet_counts import create_enclosing_scanner, simulate_pet_acquisition
from relumen.mrpet.training.augmentation import apply_elastic_deformation
from relumen.physics.emission import EmissionModel
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.random import sample_choice, sample_log_uniform

_VOXEL_MM = 2.5
_VIEW_COUNT = 64


@dataclass(frozen=True)
class PetSource:
    """A reference PET with its MR guidance, and the voxel indices on which to centre patches."""

    frames: Tensor  # proportional to their counts, with a sum of about 1 in tissue
    guidance: Tensor
    centres: Tensor

    @classmethod
    def from_reference(cls, reference: Reference) -> "PetSource":
        assert reference.pet is not None
        frames = reference.pet.as_tensor().relu()
        shape = reference.pet.shape[1:]
        frames = frames * reference.labels.frame_weights
        frames /= frames.sum(0).square().sum() / frames.sum()
        guidance = (
            torch.zeros(2, *shape)
            if reference.mra is None
            else compute_mr_guidance(reference.mra, shape, reference.pet.affine.numpy())
        )
        in_tissue = frames.sum(0) > 0.4
        in_guided_tissue = in_tissue & (guidance[1] > 0.5)
        return cls(
            frames, guidance, torch.cat([in_tissue.argwhere(), in_guided_tissue.argwhere()]).short()
        )

    def sample_frames(self, rng: Generator) -> Tensor:
        """Stack the sum of all frames but a random one, that frame, and the guidance channels."""
        frame = self.frames[rng.integers(len(self.frames))]
        total = self.frames.sum(0)
        if rng.random() < 0.25 or len(self.frames) == 1:  # other tracers have other contrasts
            total = frame * total.sum() / frame.sum().clamp_min(1e-30)
            frame = total * rng.uniform(0.05, 0.5)
        return torch.stack([total - frame, frame, *self.guidance])


@dataclass(frozen=True)
class SinogramPatchSampler:
    """Samples acquisitions with two frames: the sum of a scan's frames, and one of them.

    Args:
        shape: The patch shape, with odd sizes.
        counts_per_voxel: The range of true counts in the sum, per voxel of tissue.
        image_probability: Of a batch of images without sinograms.
        guidance_probability: Of a sample with MR guidance.
    """

    shape: Sequence[int] = (45, 45, 15)
    counts_per_voxel: Sequence[float] = (3, 300)
    image_probability: float = 0.2
    guidance_probability: float = 0.75

    @property
    def scanner(self) -> Scanner:
        return create_enclosing_scanner(self.shape, [_VOXEL_MM] * 3, _VIEW_COUNT)

    def create_source(self, reference: Reference) -> PetSource | None:
        return None if reference.pet is None else PetSource.from_reference(reference)

    def sample_example(
        self, sources: Sequence[PetSource], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        source = sample_choice(rng, sources)
        return self.simulate_acquisition(
            self._sample_patch(source.sample_frames(rng), source, rng), batch_rng, rng
        )

    def simulate_acquisition(
        self, patch: Tensor, batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        is_image = batch_rng.random() < self.image_probability
        activity, lesion_weights = _insert_lesions(patch[:2], rng)
        activity = self._compute_field_of_view() * activity
        guidance = _perturb_guidance(patch[2:], rng)
        has_guidance = rng.random() < self.guidance_probability
        guidance *= has_guidance

        counts = activity.sum().item() * sample_log_uniform(rng, *self.counts_per_voxel)
        affine = torch.diag(torch.tensor([_VOXEL_MM] * 3 + [1]))
        scan = simulate_pet_acquisition(
            MetaTensor(activity + 1e-6, affine=affine), (1, 1), counts + 1, rng, _VIEW_COUNT
        )
        assert scan.additive is not None and scan.calibration is not None
        efficiency = torch.from_numpy(scan.compute_efficiency())
        sinograms, additive, target = (
            torch.stack([frames.sum(0), frames[1]])
            for frames in (
                torch.from_numpy(scan.sinogram.counts),
                torch.from_numpy(scan.additive),
                activity / scan.calibration,
            )
        )
        model = EmissionModel(self.scanner, efficiency)
        iterations = int(rng.integers(2, 4))
        images = torch.stack(
            [
                model.reconstruct_osem(*frame_data, iterations)
                for frame_data in zip(sinograms, additive, strict=True)
            ]
        )
        if is_image:  # scanners filter their images, and the network must not deconvolve that
            images, target = apply_gaussian_blur(
                torch.stack([images, target]), rng.uniform(0.2, 1.0)
            )
        sample = {
            "pet_image": images,
            "pet_target": target,
            "guide": guidance,
            "spots": lesion_weights,
        }
        raw = {"counts": sinograms, "additive": additive, "efficiency": efficiency}
        return sample if is_image else sample | raw

    def _sample_patch(self, volumes: Tensor, source: PetSource, rng: Generator) -> Tensor:
        """Sample a randomly rotated, mirrored and scaled patch, to mimic other scanners' grids."""
        rotation = Rotation.from_euler("zx", [rng.uniform(0, 360), rng.normal(0, 20)], degrees=True)
        matrix = rotation.as_matrix() * rng.choice([-1, 1], 3) * sample_log_uniform(rng, 0.65, 1.35)
        steps = np.moveaxis(np.indices(self.shape), 0, -1) - np.array(self.shape) // 2
        coordinates = source.centres[rng.integers(len(source.centres))].numpy() + steps @ matrix.T
        grid = torch.from_numpy((2 * coordinates + 1) / volumes.shape[1:] - 1).float().flip(-1)
        patch = functional.grid_sample(volumes[None], grid[None], align_corners=False)[0]
        return apply_elastic_deformation(patch, rng, 1.0) if rng.random() < 0.3 else patch

    def _compute_field_of_view(self) -> Tensor:
        offsets = torch.arange(self.shape[0]) - self.shape[0] // 2
        from_edge = offsets[-1] - (offsets[:, None] ** 2 + offsets**2).sqrt()
        return ((from_edge - 0.5) / 2).clamp(0, 1)[..., None]


def _insert_lesions(frames: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
    """Insert hot and cold lesions, and return the frames and a map of 1 / lesion radius."""
    shape = frames.shape[1:]
    lesion_weights = torch.zeros_like(frames[0])
    coordinates = np.moveaxis(np.indices(shape), 0, -1)
    for _ in range(rng.integers(5)):
        distances = np.linalg.norm(
            (coordinates - rng.random(3) * shape) * rng.uniform(0.7, 1.3, 3), axis=-1
        )
        radius = sample_log_uniform(rng, 1.3, 6)
        lesion = apply_gaussian_blur(torch.from_numpy(radius + 0.5 - distances).clamp(0, 1), 0.8)
        lesion_weights = lesion_weights.maximum(lesion / radius)
        if rng.random() < 0.7:
            frame_fractions = frames.sum((1, 2, 3), keepdim=True) / frames.sum().clamp_min(1e-6)
            peaks = sample_log_uniform(rng, 0.4, 5) * rng.uniform(0.7, 1.3, (2, 1, 1, 1))
            frames = frames + lesion * frame_fractions * torch.from_numpy(peaks).float()
        else:
            frames = frames * (1 - lesion * rng.uniform(0.3, 0.9))
    return frames, lesion_weights


def _perturb_guidance(guidance: Tensor, rng: Generator) -> Tensor:
    """Insert lesions that are absent from the PET, and misregister some samples."""
    image = _insert_lesions(guidance[:1].expand(2, -1, -1, -1) / 2, rng)[0].sum(0).clamp(0, 1.6)
    guidance = torch.stack([image ** rng.uniform(0.7, 2) * guidance[1], guidance[1]])
    if rng.random() < 0.2:
        return apply_elastic_deformation(guidance, rng, sample_log_uniform(rng, 0.5, 6))
    return guidance
