"""Patches of noise-free uptake with their MR, which `PetSimulator` completes on the device."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from relumen.data.subsampling import subsample
from relumen.data.types import Float64Array
from relumen.data.volume import get_spacing_mm
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.data.references import Reference
from relumen.mrpet.reconstruction.mr_guidance import compute_mr_guidance
from relumen.transforms.filters import FWHM_SIGMAS, apply_gaussian_blur
from relumen.transforms.grid import Grid
from relumen.transforms.random import sample_choice, sample_log_uniform, sample_smooth_field

# (voxel size, FWHM) in mm, of each uptake volume that is derived from an MR.
_DERIVED_RESOLUTIONS_MM = ((1.6, 2.8), (2.0, 4.0), (2.0, 4.5), (2.5, 6.0))
_MAX_CENTRE_COUNT = 20_000


@dataclass(frozen=True)
class UptakeVolume:
    """Uptake at a scanner's resolution, with the MR on its grid.

    Args:
        components: (count, x, y, z): a reference's frames, or two tissue classes of an MR.
        guidance: The MR and its coverage.
        spacing_mm: The voxel size.
        centres: The voxel indices on which a patch may be centred.
    """

    components: Tensor
    guidance: Tensor
    spacing_mm: Float64Array
    centres: Tensor

    @classmethod
    def from_components(
        cls, components: Tensor, affine: Float64Array, mr: MetaTensor | None
    ) -> "UptakeVolume":
        total = components.sum(0)
        mean_uptake = total.square().sum() / total.sum()
        guidance = (
            torch.zeros(2, *total.shape)
            if mr is None
            else compute_mr_guidance(mr, total.shape, affine)
        )
        interior = apply_gaussian_blur((total > 0.3 * mean_uptake).float(), 4.0)
        centres = (interior >= 0.7 * interior.max()).argwhere()
        centres = subsample(centres, _MAX_CENTRE_COUNT).clone()
        return cls(components / mean_uptake, guidance, affines.voxel_sizes(affine), centres)


@dataclass(frozen=True)
class UptakeSource:
    """One case's volumes. A case without PET is auxiliary: it adds anatomy, but cannot suffice."""

    volumes: list[UptakeVolume]
    is_auxiliary: bool


@dataclass(frozen=True)
class UptakePatchSampler:
    """Samples patches in any orientation, of reference PET and of uptake derived from MR images.

    Args:
        shape: Two equal sizes within a plane, and the number of planes.
        reference_probability: Of a patch of reference PET, if there are MR-only cases too.
        voxel_mm: The range of voxel sizes.
        misregistration_probability: Of a shift of the MR relative to the PET.
    """

    shape: Sequence[int] = (45, 45, 15)
    reference_probability: float = 0.55
    voxel_mm: tuple[float, float] = (1.0, 6.0)
    misregistration_probability: float = 0.2

    def create_source(self, reference: Reference) -> UptakeSource | None:
        if reference.pet is not None:
            frames = reference.pet.as_tensor().relu() * reference.labels.frame_weights
            affine = reference.pet.affine.numpy()
            volume = UptakeVolume.from_components(frames, affine, reference.mra)
            return UptakeSource([volume], is_auxiliary=False)
        if reference.mra is None:
            return None
        return UptakeSource(_derive_uptake_volumes(reference.mra), is_auxiliary=True)

    def sample_example(
        self, sources: Sequence[UptakeSource], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        is_auxiliary = rng.random() >= self.reference_probability
        source = sample_choice(
            rng,
            [candidate for candidate in sources if candidate.is_auxiliary == is_auxiliary]
            or sources,
        )
        volume = sample_choice(rng, source.volumes)
        coordinates = self._sample_coordinates(volume, rng)
        # Reflection fills a patch that is larger than the head, as a body would.
        padding = "reflection" if rng.random() < 0.4 else "zeros"
        components = _interpolate(volume.components, coordinates, padding)
        sample_weights = _sample_tissue_weights if source.is_auxiliary else _sample_frame_weights
        weights = torch.from_numpy(sample_weights(len(components), rng)).float()
        if rng.random() < self.misregistration_probability:
            coordinates = coordinates + torch.from_numpy(
                rng.normal(size=3) * sample_log_uniform(rng, 0.5, 8) / volume.spacing_mm
            )
        return {
            "uptake": torch.einsum("fc,cxyz->fxyz", weights, components),
            "guide": _interpolate(volume.guidance, coordinates, padding),
            "pet_seed": torch.tensor(rng.integers(2**62)),
        }

    def _sample_coordinates(self, volume: UptakeVolume, rng: Generator) -> Tensor:
        """Sample the (x, y, z, 3) voxel coordinates of a rotated, scaled and deformed patch."""
        if rng.random() < 0.6:
            voxel_mm = float(volume.spacing_mm.mean()) * sample_log_uniform(rng, 0.9, 1.4)
        else:
            voxel_mm = rng.uniform(*self.voxel_mm)
        steps_mm = voxel_mm * rng.choice([-1, 1], 3) * [1, 1, sample_log_uniform(rng, 0.75, 1.25)]
        matrix = Rotation.random(rng=rng).as_matrix() * steps_mm / volume.spacing_mm[:, None]
        offsets = np.moveaxis(np.indices(self.shape), 0, -1) - np.array(self.shape) // 2
        deformation = torch.stack([sample_smooth_field(self.shape, 12, rng) for _ in range(3)], -1)
        offsets = torch.from_numpy(offsets) + rng.uniform(0, 1.5) * deformation
        centre = volume.centres[rng.integers(len(volume.centres))]
        coordinates: Tensor = centre + offsets @ torch.from_numpy(matrix.T).float()
        return coordinates


def _interpolate(volumes: Tensor, coordinates: Tensor, padding: str) -> Tensor:
    grid = ((2 * coordinates.float() + 1) / torch.tensor(volumes.shape[1:]) - 1).flip(-1)
    return functional.grid_sample(
        volumes[None], grid[None], padding_mode=padding, align_corners=False
    )[0]


def _sample_frame_weights(frame_count: int, rng: Generator) -> Float64Array:
    """Mix a reference's frames into all but one, and that one."""
    frame = np.eye(frame_count)[rng.integers(frame_count)]
    others = np.eye(frame_count)[rng.integers(frame_count)] if rng.random() < 0.2 else 1 - frame
    return np.stack([others if others.any() else frame, frame])


def _sample_tissue_weights(_: int, rng: Generator) -> Float64Array:
    """Mix two tissue classes: mostly as FDG and flow tracers do, else as amyloid tracers may."""
    ratio = rng.uniform(0.12, 0.45) if rng.random() < 0.75 else sample_log_uniform(rng, 0.45, 2.5)
    return np.array([[1, ratio], [1, ratio * np.exp(rng.normal(0, 0.4))]])


def _derive_uptake_volumes(mr: MetaTensor) -> list[UptakeVolume]:
    """Split an MR into a random intensity band, like grey matter, and the remaining tissue."""
    spacing = np.array(get_spacing_mm(mr))
    image = apply_gaussian_blur(
        mr.as_tensor() / estimate_mr_tissue_intensity(mr.as_tensor()), (0.6 / spacing).tolist()
    )
    rng = np.random.default_rng(zlib.crc32(mr.numpy().tobytes()))
    volumes = []
    for voxel_mm, fwhm_mm in _DERIVED_RESOLUTIONS_MM:
        lower = rng.uniform(0.45, 1.0)
        upper = lower + rng.uniform(0.25, 0.6)
        band = torch.sigmoid((image - lower) / 0.04) * torch.sigmoid((upper - image) / 0.04)
        classes = torch.stack([band, (1 - band) * (2 * image).clamp(0, 1)])
        classes = apply_gaussian_blur(classes, (fwhm_mm / FWHM_SIGMAS / spacing).tolist())
        shape = np.ceil(np.array(mr.shape) * spacing / voxel_mm).astype(int)
        grid = Grid(tuple(shape.tolist()), mr.affine.numpy() * [*(voxel_mm / spacing), 1])
        components = torch.stack(
            [grid.resample(MetaTensor(volume, affine=mr.affine)) for volume in classes]
        )
        volumes.append(UptakeVolume.from_components(components, grid.affine, mr))
    return volumes
