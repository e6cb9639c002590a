"""The MR-PET predictor, which maps raw data or images to an angiogram and a PET image."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.data.quality import QualityWarning
from relumen.data.volume import has_orientation, mark_orientation, reorient_like, reorient_to_ras
from relumen.errors import RelumenError
from relumen.inference.predictor import LoadedNetwork, Prediction, Predictor
from relumen.inference.transform_chain import Transforms
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.data.tracers import is_perfusion_tracer
from relumen.mrpet.inference.intensity_offset import (
    find_negative_zero_level,
    restore_zero_level,
    subtract_zero_level,
)
from relumen.mrpet.inference.methods import create_method
from relumen.mrpet.inference.mr_checks import check_mr_result
from relumen.mrpet.inference.pet_checks import check_pet_result
from relumen.mrpet.inference.processing import MrPetProcessing
from relumen.mrpet.models.joint import JointNetwork
from relumen.mrpet.reconstruction import MrResult, reconstruct_mr
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.reconstruction.pet_motion import correct_motion
from relumen.mrpet.reconstruction.slab_inferer import SlabInferer
from relumen.mrpet.settings import ReconstructionSettings
from relumen.runtime import Precision
from relumen.runtime.allocator import retain_freed_memory
from relumen.transforms.non_finite import fill_non_finite

_REGISTRATION_FWHM_MM = 8.0


@dataclass(frozen=True)
class MrPetPrediction(Prediction):
    """A prediction with the findings of the task heads."""

    findings: dict[str, Any] = field(default_factory=dict)


class MrPetPredictor(Predictor):
    """Reconstructs MR, PET or both. `weights` are loaded only if `options.method` needs them.

    `preprocessing` transforms the input images `image` and `pet`, and `postprocessing` the results
    `pred` and `pet_pred`.
    """

    def __init__(
        self,
        network: JointNetwork,
        inferer: SlabInferer,
        options: ReconstructionSettings,
        weights: str | Path,
        bundle_root: str | Path,
        device: torch.device | str,
        amp: bool = True,
        precision: str = Precision.INT8,
        preprocessing: Transforms = None,
        postprocessing: Transforms = None,
    ) -> None:
        self.processing = MrPetProcessing(preprocessing, postprocessing)
        self.network = network
        self.options = options
        self.device = torch.device(device)
        load_network = partial(LoadedNetwork, network, weights, bundle_root, device, amp, precision)
        self.method = create_method(options.method, load_network, inferer, self.device)
        self.weights_sha256 = self.method.weights_sha256

    @property
    def settings(self) -> dict[str, Any]:
        return self.method.provenance | vars(self.options) | self.processing.settings

    def __call__(self, kspace: Tensor | NDArray[np.generic]) -> MetaTensor:
        """Reconstruct the angiogram of zero-filled k-space, (coils, read, phase, slice)."""
        return self.predict({"mr": create_raw_mr(kspace)}).volumes["mra"]

    @torch.inference_mode()
    @retain_freed_memory()
    def predict(self, volumes: Mapping[str, Any]) -> MrPetPrediction:
        """Reconstruct one case.

        Args:
            volumes: `mr`, raw data or an image, and `pet`, a `PetAcquisition`, a `PetImage` or
                (frames, x, y, z). Either may be absent.

        Returns:
            The volumes `mra` and `pet`, and `hypoperfusion` for dynamic PET of a perfusion tracer.
        """
        return self.processing.run_prediction(self._predict_scans, volumes)

    def _predict_scans(self, volumes: Mapping[str, Any]) -> MrPetPrediction:
        mr = volumes.get("mr")
        pet = volumes.get("pet")
        if isinstance(pet, MetaTensor):
            pet = PetImage(pet)
        # The network is only approximately equivariant to flips and permutations of the axes.
        input_images = {}
        measurements: dict[str, float] = {}
        if isinstance(mr, MetaTensor):
            input_images["mra"] = mr
            mr = _preprocess_image(mr, "mr", measurements)
        if isinstance(pet, PetImage):
            input_images["pet"] = input_images["hypoperfusion"] = pet.frames
            pet = replace(pet, frames=_preprocess_image(pet.frames, "pet", measurements))
        if isinstance(mr, MetaTensor) and (zero_level := find_negative_zero_level(mr)):
            measurements["mr_intensity_offset"] = zero_level.offset
            prediction = self._reconstruct(subtract_zero_level(mr, zero_level), pet, measurements)
            mra = prediction.volumes["mra"]
            prediction.volumes["mra"] = restore_zero_level(mra, mr, zero_level)
        else:
            prediction = self._reconstruct(mr, pet, measurements)
        results = prediction.volumes
        for name in results.keys() & input_images.keys():
            results[name] = _restore_orientation(results[name], input_images[name])
        return prediction

    def _reconstruct(
        self,
        mr: RawMr | RawMrSeries | MetaTensor | None,
        pet: PetAcquisition | PetImage | None,
        measurements: dict[str, float],
    ) -> MrPetPrediction:
        options = self.options
        volumes = {}
        warnings: list[QualityWarning] = []
        is_registered = has_shared_coordinates(mr, pet)
        frames = PetFrames.from_input(pet, options.pet_iterations, self.device) if pet else None
        mr_guidance = perfusion = angiogram = None
        if mr is not None:
            mr_result, slab_measurements = reconstruct_mr(
                self.method.mr, mr, options, frames if is_registered else None
            )
            volumes["mra"] = mr_result.angiogram if mr_result.frames is None else mr_result.frames
            angiogram = mr_result.angiogram if is_oriented(mr) else None
            warnings += check_mr_result(mr, slab_measurements)
            measurements |= mr_result.measurements
            mr_guidance = mr_result if is_registered else None
        if pet is not None and frames is not None:
            if options.motion_correction:
                frames, measurements["pet_motion_mm"] = _align_frames(frames, mr_guidance)
                if mr_guidance is not None:
                    # The cross-modal context holds the PET before alignment.
                    mr_guidance = replace(mr_guidance, context=None)
            pet_result = self.method.pet.reconstruct(frames, mr_guidance)
            images = frames.apply_filter(pet_result.images, options.filter_mm)
            measurements |= frames.measurements | frames.measure_data_fit(images)
            warnings += [*pet_result.warnings, *check_pet_result(frames, images)]
            volumes["pet"] = frames.to_meta_tensor(images * frames.unit_factors)
            if is_oriented(pet) and is_perfusion_tracer(pet.tracer) and not pet.is_gated:
                perfusion = frames.to_meta_tensor(pet_result.task_input)
        maps, findings = self.method.assess(angiogram, perfusion, options.findings)
        return MrPetPrediction(volumes | maps, measurements, findings, warnings=warnings)


def create_raw_mr(kspace: Tensor | NDArray[np.generic]) -> RawMr:
    """Wrap zero-filled k-space (coils, read, phase, slice), with its affine if it has one."""
    affine = kspace.affine.numpy() if isinstance(kspace, MetaTensor) else np.eye(4)
    samples = kspace.numpy(force=True) if isinstance(kspace, Tensor) else np.array(kspace)
    return RawMr(samples, samples.shape[1:], affine, in_scanner=False)


def _align_frames(frames: PetFrames, mr: MrResult | None) -> tuple[PetFrames, float]:
    """Return the frames aligned to each other and to `mr`, and the largest motion in mm."""
    smoothed = frames.to_meta_tensor(frames.apply_filter(frames.images, _REGISTRATION_FWHM_MM))
    angiogram = None if mr is None else mr.angiogram
    aligned, motion_mm = correct_motion(frames.to_meta_tensor(frames.images), smoothed, angiogram)
    return frames.replace_images(aligned.as_tensor()), motion_mm


def has_shared_coordinates(mr: RawMr | RawMrSeries | MetaTensor | None, pet: Any) -> bool:
    """Return whether the positions of both scans are known in one coordinate system."""
    has_position = (
        pet.known_affine is not None if isinstance(pet, PetAcquisition) else is_oriented(pet)
    )
    return is_oriented(mr) and has_position


def is_oriented(scan: RawMr | RawMrSeries | PetAcquisition | PetImage | MetaTensor | None) -> bool:
    """Return whether the anatomical directions of the axes of `scan` are known."""
    if isinstance(scan, PetAcquisition):
        return scan.known_affine is not None or scan.sinogram.ras_signs is not None
    if isinstance(scan, PetImage | MetaTensor):
        return has_orientation(scan.frames if isinstance(scan, PetImage) else scan)
    return scan is not None and scan.in_scanner


def _preprocess_image(
    image: MetaTensor, modality: str, measurements: dict[str, float]
) -> MetaTensor:
    """Fill non-finite voxels, add their count to `measurements`, and reorient to RAS."""
    voxels, non_finite_count = fill_non_finite(image.as_tensor(), modality.upper())
    measurements[f"{modality}_non_finite_voxels"] = non_finite_count
    if not voxels.any():
        raise RelumenError(f"its {modality.upper()} image is all zero, or not finite")
    ras_volume = reorient_to_ras(MetaTensor(voxels, affine=image.affine))
    return mark_orientation(ras_volume, has_orientation(image))


def _restore_orientation(result: MetaTensor, image: MetaTensor) -> MetaTensor:
    """Reorient `result` like `image`. At twice the matrix, voxel 2i is centred on its voxel i."""
    reoriented = reorient_like(result, image)
    scale_factors = [
        result_size // input_size
        for result_size, input_size in zip(reoriented.shape[-3:], image.shape[-3:], strict=True)
    ]
    affine = image.affine / torch.tensor([*scale_factors, 1])
    shifts = torch.linalg.solve(affine, reoriented.affine)[:3, 3].round().int().tolist()
    restored = MetaTensor(reoriented.as_tensor().roll(shifts, (-3, -2, -1)), affine=affine)
    return mark_orientation(restored, has_orientation(image))
