"""MR reconstructors: from k-space or an image to the angiogram."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from torch import Tensor

from relumen.data.kspace import RawMr
from relumen.inference.predictor import LoadedNetwork
from relumen.mrpet.models.joint import CrossModalContext, JointNetwork
from relumen.mrpet.reconstruction.classical_mr import reconstruct_zero_filling, solve_least_squares
from relumen.mrpet.reconstruction.kspace_preprocessing import PreprocessedKSpace
from relumen.mrpet.reconstruction.mr_scan import MrScan
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.reconstruction.slab_inferer import SlabInferer
from relumen.mrpet.settings import ReconstructionSettings

MrInput = RawMr | MrScan | MetaTensor  # an `MrScan` is raw data that is preprocessed already


@dataclass(frozen=True)
class MrResult:
    """A reconstructed angiogram with its measurements.

    `context` has both modalities' data, for a network that couples them.
    A scan with repetitions has `frames`, (frames, x, y, z), and `angiogram` is their mean.
    """

    angiogram: MetaTensor
    measurements: dict[str, float] = field(default_factory=dict)
    context: CrossModalContext | None = None
    frames: MetaTensor | None = None


class MrReconstructor(ABC):
    """The interface of all MR reconstruction methods."""

    @abstractmethod
    def reconstruct(
        self, mr: MrInput, settings: ReconstructionSettings, pet: PetFrames | None = None
    ) -> MrResult:
        """Reconstruct the angiogram. `pet` is given if it shares the MR's coordinates."""


@dataclass(frozen=True)
class ClassicalMrReconstructor(MrReconstructor):
    """Runs `solve`, which maps a problem and a regularisation strength to complex images."""

    solve: Callable[[PreprocessedKSpace, float], Tensor]
    device: torch.device

    def reconstruct(
        self, mr: MrInput, settings: ReconstructionSettings, pet: PetFrames | None = None
    ) -> MrResult:
        is_image = isinstance(mr, MetaTensor)
        if isinstance(mr, MetaTensor) and settings.mra_upscale == 1:
            return MrResult(mr)
        scan = _preprocess(mr, self.device)
        solve = reconstruct_zero_filling if is_image else self.solve
        images = solve(scan.problem, settings.strength)
        measurements = _measure_fit(scan, images, is_image)
        return MrResult(scan.create_angiogram(images, settings.mra_upscale), measurements)


@dataclass(frozen=True)
class NetworkMrReconstructor(MrReconstructor):
    """Runs the unrolled MR network, slab by slab."""

    loaded: LoadedNetwork[JointNetwork]
    inferer: SlabInferer

    def reconstruct(
        self, mr: MrInput, settings: ReconstructionSettings, pet: PetFrames | None = None
    ) -> MrResult:
        scan = _preprocess(mr, self.loaded.device).drop_kspace()
        data, axis_order = scan.complete_centre().create_network_data(settings.strength)
        context = None
        if pet is not None:
            pet_total = pet.create_network_data(None)[0]
            mr_to_pet = _compute_mr_to_pet(scan, axis_order, pet, pet_total.roi)
            context = CrossModalContext(data, pet_total, mr_to_pet.to(self.loaded.device))
        with self.loaded.engine.autocast():
            image, detail = self.inferer(
                data, self.loaded.network, settings.mra_upscale == 2, context
            )
        inverse_order = np.argsort(axis_order).tolist()
        images = image.permute(inverse_order)[None]
        detail = None if detail is None else detail.permute(inverse_order)
        measurements = _measure_fit(scan, images, isinstance(mr, MetaTensor))
        return MrResult(
            scan.create_angiogram(images, settings.mra_upscale, detail), measurements, context
        )


def _preprocess(mr: MrInput, device: torch.device) -> MrScan:
    return mr if isinstance(mr, MrScan) else MrScan.from_input(mr, device)


def _measure_fit(scan: MrScan, images: Tensor, is_image: bool) -> dict[str, float]:
    problem = scan.problem
    measurements = {}
    if not is_image:
        measurements["mr_acceleration"] = 1 / problem.operator.mask.float().mean().item()
    measurements["mr_noise"] = problem.noise * problem.scale
    # Coil images reproduce any samples, so a SENSE image tests whether those are consistent.
    image = images[0] if len(images) == 1 else solve_least_squares(problem)
    relative_residual, noise_fraction = scan.compute_data_residual(image)
    measurements["mr_departure"] = relative_residual
    measurements["mr_noise_share"] = noise_fraction
    if not is_image:
        measurements["mr_departure_limit"] = scan.compute_residual_limit(noise_fraction)
    if scan.second_image is not None:
        measurements["mr_second_set_ratio"] = scan.measure_wrap_around(image)
    return measurements


def _compute_mr_to_pet(
    scan: MrScan, axis_order: list[int], pet: PetFrames, roi: tuple[slice, ...]
) -> Tensor:
    """Compute the (1, 4, 4) map from the network's MR voxels to those of the PET's `roi`."""
    mr_affine = scan.affine @ affines.from_matvec(np.eye(3), np.negative(scan.crop_offset))
    pet_affine = pet.affine @ affines.from_matvec(np.eye(3), [axis.start for axis in roi])
    matrix = np.linalg.solve(pet_affine, mr_affine[:, [*axis_order, 3]])
    return torch.from_numpy(matrix).float()[None]
