"""Magnitude patches with their sampling masks, which `MrSimulator` scans on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.volume import get_spacing_mm
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.data.references import Reference
from relumen.mrpet.training.augmentation import apply_elastic_deformation, augment_intensity
from relumen.mrpet.training.masks import sample_kspace_mask
from relumen.physics.fourier import halve_by_cropping
from relumen.transforms.batch_random import Range
from relumen.transforms.random import sample_choice, sample_smooth_field
from relumen.transforms.random_patches import NATIVE_GEOMETRY, PatchGeometrySampler
from relumen.transforms.vessel_trees import VesselTreeSampler

_MIN_VESSEL_INTENSITY = 2.6
_MIN_TISSUE_INTENSITY = 0.4
_MIN_COILS_WITHOUT_CENTRE = 6  # without a sampled centre, only the coils can unfold the image
_MIN_UPSAMPLED_PLANE_COUNT = 8  # the loss at twice the matrix skips the planes near each face


@dataclass(frozen=True)
class MrSource:
    """A reference with tissue at about 1, and the voxel indices on which to centre patches."""

    voxels: Tensor
    spacing_mm: tuple[float, ...]
    is_high_resolution: bool
    tissue_centres: Tensor
    vessel_centres: Tensor

    @classmethod
    def from_image(
        cls, image: Tensor, spacing: tuple[float, ...], is_high_resolution: bool
    ) -> "MrSource":
        voxels = image.relu() / estimate_mr_tissue_intensity(image)
        subsampled = voxels[::3, ::3, ::3]
        tissue, vessels = (
            3 * torch.argwhere(subsampled > threshold).short()
            for threshold in (_MIN_TISSUE_INTENSITY, _MIN_VESSEL_INTENSITY)
        )
        return cls(
            voxels.half(), spacing, is_high_resolution, tissue, vessels if len(vessels) else tissue
        )

    def sample_centre(self, rng: Generator) -> NDArray[np.int64]:
        is_on_vessel = self.is_high_resolution and rng.random() < 0.6
        centres = self.vessel_centres if is_on_vessel else self.tissue_centres
        return np.array(centres[rng.integers(len(centres))].tolist())


@dataclass(frozen=True, kw_only=True)
class MrPatchSampler:
    """Samples angiograms, brains of any contrast, and brains with added vessel trees.

    Args:
        shape: The nominal (readout, phase, slice) size. Sampling varies along the last two axes.
        shape_factors: Multipliers of `shape`, one row for each batch. Aliasing spans the field of
            view, so wide, thin slabs show it as a whole head does. A factor of 0 is one plane.
        accelerations: The range of undersampling factors.
        coil_counts: The coil counts from which each batch's is sampled.
        angiogram_probability: Of a batch from references whose label `halved` is true.
        vessel_probability: Of added vessels, in the other batches.
        image_probability: Of a magnitude image in place of raw data.
        blur_probability: Of motion blur, in an angiogram.
        fine_probability: Of a target at twice the matrix, where the reference has that.
        no_centre_probability: Of a regular mask that relies on a separate calibration scan.
        geometry: Samples the patch geometry of references that are not angiograms.
        vessels: Samples the added vessel trees.
    """

    shape: Sequence[int] = (12, 48, 48)
    shape_factors: Sequence[Sequence[float]] = (
        (1, 1, 1),
        (0.67, 1.33, 1.33),
        (0.67, 1.33, 1.33),
        (0.5, 2, 1.33),
        (0.67, 2, 0.83),
        (0.5, 1.67, 1.67),
        (0.33, 2.33, 2),
        (0, 3.67, 3.33),
    )
    accelerations: Range = (2, 11)
    coil_counts: Sequence[int] = (1, 2, 4, 4, 6, 6, 8, 8, 8, 8, 12)
    angiogram_probability: float = 0.48
    vessel_probability: float = 0.45
    image_probability: float = 0.04
    blur_probability: float = 0.0
    fine_probability: float = 0.3
    no_centre_probability: float = 0.15
    geometry: PatchGeometrySampler = field(default_factory=PatchGeometrySampler)
    vessels: VesselTreeSampler = field(default_factory=VesselTreeSampler)

    def create_source(self, reference: Reference) -> MrSource | None:
        if (mra := reference.mra) is None:
            return None
        return MrSource.from_image(mra.as_tensor(), get_spacing_mm(mra), reference.labels.halved)

    def sample_example(
        self, sources: Sequence[MrSource], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        """Sample one patch. `batch_rng` determines the settings that are common to a batch."""
        factors = np.array(sample_choice(batch_rng, self.shape_factors))
        shape = np.maximum(1, (factors * self.shape).round().astype(int))
        is_angiogram = batch_rng.random() < self.angiogram_probability * (
            1 if shape[0] > 1 else 0.4
        )
        source = sample_choice(
            rng,
            [candidate for candidate in sources if candidate.is_high_resolution == is_angiogram]
            or sources,
        )
        is_downsampled = bool(batch_rng.random() < 0.8 and source.is_high_resolution)
        patch_shape = (shape * (2 if is_downsampled else 1)).tolist()
        centre = source.sample_centre(rng) + rng.uniform(-0.3, 0.3, 3) * min(patch_shape)
        geometry = NATIVE_GEOMETRY if source.is_high_resolution else self.geometry
        patch = geometry.sample_patch(
            source.voxels[None], source.spacing_mm, centre.astype(int).tolist(), patch_shape, rng
        )[0].abs()
        if source.is_high_resolution and rng.random() < 0.15:
            patch = apply_elastic_deformation(patch, rng)
        sample = self.sample_acquisition(
            augment_intensity(patch, rng), is_downsampled, source.is_high_resolution, batch_rng, rng
        )
        if not source.is_high_resolution and rng.random() < self.vessel_probability:
            sample["mr_vessels"] = self.vessels.sample_patch(patch_shape, rng)
            sample["angiogram"] = torch.tensor(True)
        return sample

    def sample_acquisition(
        self,
        patch: Tensor,
        is_downsampled: bool,
        is_angiogram: bool,
        batch_rng: Generator,
        rng: Generator,
    ) -> dict[str, Tensor]:
        """Sample the settings of a scan of `patch`, at half its matrix size if `is_downsampled`."""
        is_image = batch_rng.random() < self.image_probability
        coil_count = 1 if is_image else sample_choice(batch_rng, self.coil_counts)
        if is_downsampled:
            magnitude = halve_by_cropping(patch).real
        else:  # a real scan has texture at the voxel scale, which an upsampled image lacks
            texture_std = (0.03 if is_angiogram else 0.0) * rng.random()
            texture = texture_std * sample_smooth_field(patch.shape, 1.3, rng)
            magnitude = patch * (1 + texture)
        if is_image:
            mask = torch.ones(1, *magnitude.shape[1:], dtype=torch.bool)
        else:
            max_acceleration = min(self.accelerations[1], 4 + 2 * coil_count)
            acceleration = rng.uniform(self.accelerations[0], max_acceleration)
            may_lack_centre = coil_count >= _MIN_COILS_WITHOUT_CENTRE
            lacks_centre = may_lack_centre and rng.random() < self.no_centre_probability
            mask = sample_kspace_mask(magnitude.shape[1:], acceleration, rng, not lacks_centre)
        is_blurred = is_angiogram and rng.random() < self.blur_probability
        sample = {
            "mr_magnitude": magnitude,
            "mr_vessels": torch.zeros_like(magnitude),
            "mask": mask,
            "coil_count": torch.tensor(coil_count),
            "is_blurred": torch.tensor(is_blurred),
            "angiogram": torch.tensor(is_angiogram),
            "mr_seed": torch.tensor(rng.integers(2**62)),
        }
        is_thick = len(magnitude) >= _MIN_UPSAMPLED_PLANE_COUNT
        if batch_rng.random() < self.fine_probability and is_downsampled and is_thick:
            sample["mr_fine_target"] = patch
        return sample
