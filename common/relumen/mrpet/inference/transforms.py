"""`mrpet_vascular` as a MONAI dictionary transform."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.data.quality import log_warnings
from relumen.data.volume import has_orientation, mark_orientation, to_volume
from relumen.errors import RelumenError, prefix_errors
from relumen.inference.bundle_transform import BundleTransform, copy_metadata
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.inference.predictor import MrPetPredictor, create_raw_mr


class ReconstructMrPetd(BundleTransform[MrPetPredictor]):
    """Replaces MR with its angiogram (1, x, y, z), and PET with its frames (frames, x, y, z).

    Each result has its input's metadata. With `findings=True`, the key `findings` is added.

    Args:
        mr_key: The key of an image (1, x, y, z), of complex zero-filled k-space
            (coils, read, phase, slice), or of the result of `relumen.io.raw.read_raw_mr`.
        pet_key: The key of frames (frames, x, y, z), a `PetImage` or a `PetAcquisition`.
        allow_missing_keys: Whether to skip a key that the data does not have.
        **settings: The predictor's settings, as for `relumen.load`, such as `mra_upscale=2`.
    """

    bundle_name = "mrpet_vascular"

    def __init__(
        self,
        mr_key: Hashable | None = None,
        pet_key: Hashable | None = None,
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        keys = [key for key in (mr_key, pet_key) if key is not None]
        if not keys or mr_key == pet_key:
            raise RelumenError("give mr_key, pet_key, or a different key for each")
        super().__init__(keys, allow_missing_keys, **settings)
        self.mr_key = mr_key
        self.pet_key = pet_key

    def update_data(self, predictor: MrPetPredictor, data: dict[Hashable, Any]) -> None:
        """Reconstruct the modalities in `data` jointly."""
        keys = list(self.key_iterator(data))
        if not keys:
            return
        scans: dict[str, Any] = {}
        for key in keys:
            with prefix_errors(key):
                if key == self.mr_key:
                    scans["mr"] = _convert_mr(data[key])
                else:
                    scans["pet"] = _convert_pet(data[key])
        prediction = predictor.predict(scans)
        log_warnings("The scan", prediction.warnings)
        for key in keys:
            volume = prediction.volumes["mra" if key == self.mr_key else "pet"]
            voxels = volume.as_tensor().reshape(-1, *volume.shape[-3:])
            source = data[key].frames if isinstance(data[key], PetImage) else data[key]
            data[key] = copy_metadata(MetaTensor(voxels, affine=volume.affine), source)
        if predictor.options.findings:
            data["findings"] = prediction.findings


def _convert_mr(scan: Any) -> RawMr | RawMrSeries | MetaTensor:
    if isinstance(scan, RawMr | RawMrSeries):
        return scan
    if scan.is_complex() if isinstance(scan, torch.Tensor) else np.iscomplexobj(scan):
        if scan.ndim != 4:
            raise RelumenError(
                f"expected k-space shaped (coils, read, phase, slice), got {tuple(scan.shape)}"
            )
        return create_raw_mr(scan)
    return mark_orientation(to_volume(scan), _has_known_orientation(scan))


def _convert_pet(scan: Any) -> PetAcquisition | PetImage:
    if isinstance(scan, PetAcquisition):
        return scan
    if isinstance(scan, PetImage):
        return replace(scan, frames=_convert_frames(scan.frames))
    return PetImage(_convert_frames(scan))


def _convert_frames(frames: Any) -> MetaTensor:
    if not isinstance(frames, torch.Tensor | np.ndarray) or frames.ndim != 4:
        raise RelumenError("expected a tensor or an array shaped (frames, x, y, z)")
    affine = frames.affine if isinstance(frames, MetaTensor) else torch.eye(4)
    voxels = torch.stack([to_volume(frame).as_tensor() for frame in frames])
    return mark_orientation(MetaTensor(voxels, affine=affine), _has_known_orientation(frames))


def _has_known_orientation(image: Any) -> bool:
    return isinstance(image, MetaTensor) and has_orientation(image)
