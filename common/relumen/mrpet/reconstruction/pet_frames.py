"""The input of all PET reconstructors: frames from OSEM, or from the user's images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.errors import RelumenError
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.models.pet_data import Counts, PetData, compute_mean_uptake
from relumen.mrpet.reconstruction.mr_guidance import compute_mr_guidance
from relumen.physics.emission import EmissionModel
from relumen.transforms.filters import FWHM_SIGMAS, apply_gaussian_blur

_AIR_UPTAKE_FRACTION = 0.04  # of the mean uptake in tissue
_ROI_MARGIN_VOXELS = 5
_SMOOTHING_SIGMA_VOXELS = 2.0
_MIN_EXPECTED_COUNT_FRACTION = 0.1  # of the mean, for a bin to enter the chi-square


@dataclass(frozen=True)
class PetFrames:
    """PET frames in a unit that is proportional to each frame's counts.

    Attributes:
        images: (frames, x, y, z).
        total: The (x, y, z) image of the summed counts of all frames.
        affine: From voxel indices to RAS mm.
        unit_factors: The (frames, 1, 1, 1) factors from `images` to the user's unit.
        counts: The sinogram of each frame, preceded by their sum if there are several.
        measurements: Statistics of the sinogram, for the case's record.
        is_gated: Whether the frames are phases of a cycle, not times.
    """

    images: Tensor
    total: Tensor
    affine: NDArray[np.float64]
    unit_factors: Tensor
    counts: Sequence[Counts] | None = None
    measurements: dict[str, float] = field(default_factory=dict)
    is_gated: bool = False

    @classmethod
    def from_input(
        cls, pet: PetAcquisition | PetImage, iterations: int, device: torch.device | str
    ) -> "PetFrames":
        """Reconstruct a sinogram with `iterations` of OSEM, or weight images by duration."""
        frame_count = len(pet.sinogram.counts if isinstance(pet, PetAcquisition) else pet.frames)
        durations = torch.tensor(
            pet.durations_s if pet.durations_s is not None else [1.0] * frame_count
        )
        if len(durations) != frame_count:
            raise RelumenError(
                f"frame_durations_s: has {len(durations)} values for {frame_count} frames"
            )
        durations = durations.float().view(-1, 1, 1, 1).to(device)
        if isinstance(pet, PetImage):
            images = pet.frames.as_tensor().to(device) * durations
            affine = pet.frames.affine.numpy()
            return cls(images, images.sum(0), affine, 1 / durations, is_gated=pet.is_gated)
        if pet.calibration and pet.durations_s is None:
            raise RelumenError("pet_calibration: needs frame_durations_s, which is not given")
        counts, measurements = _create_counts(pet, device)
        images = torch.stack(
            [
                frame.model.reconstruct_osem(frame.counts, frame.additive, iterations)
                for frame in counts
            ]
        )
        if not images.any():
            raise RelumenError("its sinogram has no counts in any valid bin")
        to_unit = pet.calibration / durations if pet.calibration else torch.ones_like(durations)
        frames = images[-frame_count:]
        return cls(frames, images[0], pet.affine, to_unit, counts, measurements, pet.is_gated)

    def get_frame_counts(self, index: int) -> Counts | None:
        """Return the sinogram of frame `index`, or None if there are no sinograms."""
        return None if self.counts is None else self.counts[index - len(self.images)]

    def to_meta_tensor(self, images: Tensor) -> MetaTensor:
        """Return `images` on the CPU, with the frames' affine."""
        return MetaTensor(images.cpu(), affine=torch.from_numpy(self.affine))

    def apply_filter(self, images: Tensor, fwhm_mm: float) -> Tensor:
        """Apply a Gaussian filter to `images`. An `fwhm_mm` of 0 leaves them unchanged."""
        sigmas = fwhm_mm / FWHM_SIGMAS / affines.voxel_sizes(self.affine)
        return apply_gaussian_blur(images, sigmas.tolist()) if fwhm_mm else images

    def replace_images(self, images: Tensor) -> "PetFrames":
        """Return a copy with resampled `images`, without the counts that they no longer fit."""
        images = images.to(self.images)
        return replace(self, images=images, total=images.sum(0), counts=None)

    def create_network_data(self, mra: MetaTensor | None) -> list[PetData]:
        """Crop the sum, and then each frame if there are several, to the region with uptake."""
        smoothed = apply_gaussian_blur(self.total.relu(), _SMOOTHING_SIGMA_VOXELS)
        threshold = (_AIR_UPTAKE_FRACTION * compute_mean_uptake(self.total)).minimum(smoothed.max())
        roi = compute_bounding_box((smoothed >= threshold).cpu().numpy(), _ROI_MARGIN_VOXELS)
        if mra is None:
            guidance = torch.zeros(2, *smoothed.shape)
        else:
            guidance = compute_mr_guidance(mra, smoothed.shape, self.affine)
        guidance = guidance[:, None, *roi].to(smoothed)
        images = [self.total, *self.images] if len(self.images) > 1 else [self.total]
        data = []
        for index, image in enumerate(images):
            counts = [self.counts[index]] if self.counts else None
            data.append(PetData(image[None, *roi], counts, guidance[0], guidance[1], roi))
        return data

    def insert_results(self, results: Sequence[Tensor], roi: tuple[slice, ...]) -> Tensor:
        """Return the network's frames inside `roi`, and the smoothed input frames outside it."""
        images = apply_gaussian_blur(self.images, _SMOOTHING_SIGMA_VOXELS)
        images[:, *roi] = torch.cat(list(results[-len(images) :])).relu()
        return images

    def measure_data_fit(self, images: Tensor) -> dict[str, float]:
        """Return expected / measured counts, and the squared residual / Poisson variance."""
        if self.counts is None:
            return {}
        total = self.counts[0]
        expected = total.model.compute_expected_counts(images.sum(0), total.additive)
        is_valid = expected > _MIN_EXPECTED_COUNT_FRACTION * expected.mean()
        chi_square = ((total.counts - expected)[is_valid] ** 2).sum() / expected[is_valid].sum()
        count_ratio = expected.sum() / total.counts.sum()
        return {"pet_count_ratio": count_ratio.item(), "pet_misfit": chi_square.item()}


def _create_counts(
    scan: PetAcquisition, device: torch.device | str
) -> tuple[list[Counts], dict[str, float]]:
    """Return each frame's counts, preceded by their sum if there are several, and statistics."""
    efficiency = torch.from_numpy(scan.compute_efficiency()).to(device)
    model = EmissionModel(scan.sinogram.scanner, efficiency)
    frames = []
    total_count = 0.0
    negative_bin_count = 0
    for index, sinogram in enumerate(scan.sinogram.counts):
        counts = torch.from_numpy(sinogram).to(device).where(efficiency > 0, 0)
        total_count += counts.sum().item()
        negative_bin_count += int((counts < 0).sum())
        # Randoms were subtracted where counts are negative. Clipping those would add activity.
        shift = (-counts).relu().amax((1, 2), keepdim=True) * (efficiency > 0)
        additive = shift / efficiency.clamp_min(1e-30)
        if scan.additive is not None:
            additive += torch.from_numpy(scan.additive[index % len(scan.additive)]).to(counts)
        frames.append(Counts(model, counts.add_(shift), additive))
    if len(frames) > 1:
        zero = torch.tensor(0.0)
        summed_counts = sum((frame.counts for frame in frames), zero)
        summed_additive = sum((frame.additive for frame in frames), zero)
        frames.insert(0, Counts(model, summed_counts, summed_additive))
    return frames, {
        "pet_counts": total_count,
        "pet_negative_bins": negative_bin_count,
        "pet_dead_share": (efficiency == 0).float().mean().item(),
    }
