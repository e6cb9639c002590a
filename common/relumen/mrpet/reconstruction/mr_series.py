"""Reconstruction of an MR series: repairs and reconstructs each slab, and merges the slabs."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.data.volume import create_volume
from relumen.errors import RelumenError, prefix_errors
from relumen.mrpet.reconstruction.kspace_preprocessing import INVALID_KSPACE, validate_kspace
from relumen.mrpet.reconstruction.mr import MrReconstructor, MrResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.settings import ReconstructionSettings
from relumen.physics.coils import estimate_noise_std
from relumen.physics.mr import (
    deconvolve_drift,
    estimate_drift,
    find_dead_coils,
    merge_slabs,
    repair_gridded_spikes,
)
from relumen.physics.sampling import find_sampling_mask


def reconstruct_mr(
    reconstructor: MrReconstructor,
    mr: RawMr | RawMrSeries | MetaTensor,
    settings: ReconstructionSettings,
    pet: PetFrames | None = None,
) -> tuple[MrResult, list[dict[str, float]]]:
    """Return the result, and the measurements of each raw slab of each frame."""
    if isinstance(mr, MetaTensor):
        return reconstructor.reconstruct(mr, settings, pet), []
    if isinstance(mr, RawMrSeries) and mr.frame_count == len(mr.slab_offsets) == 1:
        mr = mr.read_slab(0, 0)
    if isinstance(mr, RawMr):
        result = _reconstruct_slab(reconstructor, mr, settings, pet)
        return result, [result.measurements]
    frames = []
    slab_measurements = []
    for frame_index in range(mr.frame_count):
        images = []
        for slab_index in range(len(mr.slab_offsets)):
            slab = mr.read_slab(frame_index, slab_index)
            if not slab.kspace.any():
                images.append(_create_empty_image(slab, settings.mra_upscale))
                continue
            with prefix_errors(f"frame {frame_index}, slab {slab_index}"):
                result = _reconstruct_slab(reconstructor, slab, settings)
            images.append(result.angiogram)
            slab_measurements.append(result.measurements)
        frames.append(_merge_images(images))
    if not slab_measurements:
        raise RelumenError(INVALID_KSPACE)
    stacked = MetaTensor(
        torch.stack([frame.as_tensor() for frame in frames]), affine=frames[0].affine
    )
    angiogram = MetaTensor(stacked.as_tensor().mean(0), affine=stacked.affine)
    measurements = _summarise_measurements(slab_measurements)
    measurements |= {"mr_frame_count": mr.frame_count, "mr_slab_count": len(mr.slab_offsets)}
    result = MrResult(angiogram, measurements, frames=stacked if len(frames) > 1 else None)
    return result, slab_measurements


def _reconstruct_slab(
    reconstructor: MrReconstructor,
    raw: RawMr,
    settings: ReconstructionSettings,
    pet: PetFrames | None = None,
) -> MrResult:
    validate_kspace(raw.kspace)
    repairs = {}
    if raw.spike_count is None:
        kspace, spike_count = repair_gridded_spikes(raw.kspace)
        raw = replace(raw, kspace=kspace, spike_count=spike_count)
    if raw.spike_count:
        repairs["mr_spike_count"] = raw.spike_count
    is_dead = find_dead_coils(raw.kspace)
    if is_dead.any():
        repairs["mr_dead_coil_count"] = int(is_dead.sum())
        raw = replace(
            raw,
            kspace=raw.kspace[~is_dead],
            noise=None if raw.noise is None else raw.noise[~is_dead],
            reference=None if raw.reference is None else raw.reference[~is_dead],
        )
    result = reconstructor.reconstruct(raw, settings, pet)
    if settings.motion_correction:
        result = _remove_drift_blur(result, raw, settings.mra_upscale)
    return replace(result, measurements=result.measurements | repairs)


def _remove_drift_blur(result: MrResult, raw: RawMr, upscale: int) -> MrResult:
    kspace = torch.from_numpy(raw.kspace)
    mask = find_sampling_mask(kspace)
    spacing_mm = affines.voxel_sizes(raw.affine)
    drift = estimate_drift(kspace, mask, estimate_noise_std(kspace, mask), spacing_mm.tolist())
    if drift is None:
        return result
    magnitude = deconvolve_drift(result.angiogram.as_tensor(), upscale * drift)
    drift_mm = float(np.linalg.norm(drift.numpy() * spacing_mm))
    return replace(
        result,
        angiogram=MetaTensor(magnitude, affine=result.angiogram.affine),
        measurements=result.measurements | {"mr_drift_mm": drift_mm},
    )


def _create_empty_image(slab: RawMr, upscale: int) -> MetaTensor:
    factors = np.minimum(slab.shape, upscale)
    return create_volume(np.zeros((factors * slab.shape).tolist()), slab.affine / [*factors, 1])


def _merge_images(images: Sequence[MetaTensor]) -> MetaTensor:
    affine = images[0].affine.numpy()
    origins = np.array([image.affine[:3, 3].tolist() for image in images])
    offsets = affines.apply_affine(np.linalg.inv(affine), origins)
    return create_volume(merge_slabs([image.numpy() for image in images], offsets), affine)


def _summarise_measurements(slabs: Sequence[dict[str, float]]) -> dict[str, float]:
    """Report the fit of the slab that fits worst, and the coils that are dead in every slab."""
    summary = dict(max(slabs, key=lambda slab: slab["mr_departure"] / slab["mr_departure_limit"]))
    for name in ("mr_acceleration", "mr_noise"):
        summary[name] = fmean(slab[name] for slab in slabs)
    for name, aggregate in (
        ("mr_spike_count", sum),
        ("mr_dead_coil_count", min),
        ("mr_second_set_ratio", max),
        ("mr_drift_mm", max),
    ):
        summary.pop(name, None)
        if value := aggregate(slab.get(name, 0) for slab in slabs):
            summary[name] = value
    return summary
