"""The FLAIR predictor: normalises a scan, denoises it, and restores its units."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.quality import log_warnings
from relumen.data.volume import (
    compute_bounding_box,
    create_volume,
    get_spacing_mm,
    reorient_like,
    reorient_to_ras,
    to_volume,
)
from relumen.errors import RelumenError
from relumen.flair.models import Denoiser
from relumen.flair.settings import FlairSettings
from relumen.inference.input_checks import check_non_finite_voxels
from relumen.inference.predictor import NetworkPredictor, Prediction
from relumen.inference.transform_chain import (
    INVERSION_ADVICE,
    TransformChain,
    Transforms,
    from_channel_first,
    resample_like,
    to_channel_first,
)
from relumen.runtime import Precision
from relumen.runtime.allocator import retain_freed_memory
from relumen.runtime.device import to_device
from relumen.transforms.zero_level import estimate_zero_level

_MARGIN_VOXELS = 4
_SAMPLE_STEP = 7  # the stride of the voxels that the measurements use
_MIN_SIGNAL = 1e-6  # relative to the tissue intensity
_MIN_TISSUE_INTENSITY = 0.5  # likewise
_INTENSITY_SAMPLE_COUNT = 200_000
_RESULT_NAMES = {"pred": "denoised", "noise": "noise"}  # by key of `postprocessing`


class FlairPredictor(NetworkPredictor):
    """Denoises FLAIR scans.

    `strength` scales the noise level that the network assumes; 0 returns the input.
    `preprocessing` transforms `image`, and `postprocessing` the result `pred` and the map `noise`.
    """

    network: Denoiser

    def __init__(
        self,
        network: Denoiser,
        inferer: Inferer,
        weights: str | Path,
        bundle_root: str | Path,
        device: torch.device | str,
        amp: bool = True,
        precision: str = Precision.INT8,
        strength: float = 1.0,
        preprocessing: Transforms = None,
        postprocessing: Transforms = None,
    ) -> None:
        self.preprocessing = TransformChain("preprocessing", preprocessing, ["image"])
        self.postprocessing = TransformChain(
            "postprocessing", postprocessing, ["pred", "noise"], ["image"]
        )
        settings = FlairSettings(strength=strength)
        super().__init__(network, inferer, weights, bundle_root, device, amp, precision)
        self.strength = settings.strength

    @property
    def settings(self) -> dict[str, Any]:
        chain_settings = self.preprocessing.settings | self.postprocessing.settings
        return super().settings | {"strength": self.strength} | chain_settings

    def __call__(self, scan: Tensor | NDArray[np.generic]) -> MetaTensor:
        """Return the denoised scan, with the input's shape, grid and units."""
        volume = to_volume(scan)
        prediction = self.predict({"image": volume})
        log_warnings("The scan", prediction.warnings)
        denoised = prediction.volumes["denoised"]
        return MetaTensor(denoised.as_tensor().reshape(scan.shape), affine=volume.affine)

    @retain_freed_memory()
    def predict(self, volumes: Mapping[str, MetaTensor]) -> Prediction:
        """Map `image` to `denoised` and, if the network estimates it, the `noise` map.

        The background is unchanged, and non-finite voxels become 0. `noise` is the noise's
        standard deviation in the scan's unit, and 0 in a masked background. With transforms,
        `input` is the preprocessed scan. All volumes are on the grid of `image`.
        """
        scan = volumes["image"]
        if not (self.preprocessing or self.postprocessing):
            return self._predict_scan(scan)
        data = self.preprocessing({"image": to_channel_first(scan)})
        preprocessed = from_channel_first(data["image"], scan)
        prediction = self._predict_scan(preprocessed)
        results = self._postprocess(prediction.volumes, data, scan)
        finite_voxels = preprocessed.as_tensor().nan_to_num(0, 0, 0)
        results["input"] = resample_like(MetaTensor(finite_voxels, preprocessed.affine), scan)
        measurements = prediction.measurements | _measure_results(results)
        return Prediction(results, measurements, warnings=prediction.warnings)

    def _postprocess(
        self, volumes: Mapping[str, MetaTensor], data: Mapping[str, Any], scan: MetaTensor
    ) -> dict[str, MetaTensor]:
        """Return `volumes` after `postprocessing`, on the grid of `scan`."""
        names = {key: name for key, name in _RESULT_NAMES.items() if name in volumes}
        data = self.postprocessing(
            {**data, **{key: to_channel_first(volumes[name]) for key, name in names.items()}}
        )
        results = {}
        for key, name in names.items():
            result = from_channel_first(data[key], scan)
            self.postprocessing.require_finite(key, result)
            if key == "pred":
                self.postprocessing.require_grid(key, result, scan, INVERSION_ADVICE)
            results[name] = resample_like(result, scan)
        return results

    def _predict_scan(self, stored_scan: MetaTensor) -> Prediction:
        scan = reorient_to_ras(stored_scan)
        finite_mask = np.isfinite(scan.numpy())
        measurements = {
            "non_finite_voxels": float(finite_mask.size - np.count_nonzero(finite_mask))
        }
        warnings = check_non_finite_voxels(measurements["non_finite_voxels"], "scan", "0")
        voxels = np.where(finite_mask, scan.numpy(), np.float32(0))
        zero_level = estimate_zero_level(voxels, finite_mask)
        if zero_level.background_mask.all():
            raise RelumenError("holds no signal: every voxel is zero or not finite")

        roi = compute_bounding_box(~zero_level.background_mask, _MARGIN_VOXELS)
        foreground_mask = ~zero_level.background_mask[roi]
        signal = np.where(foreground_mask, voxels[roi] - zero_level.offset, np.float32(0))
        tissue_intensity = estimate_tissue_intensity(signal)
        signal /= tissue_intensity
        signal[foreground_mask & (signal == 0)] = _MIN_SIGNAL  # the network reads 0 as masked
        denoised_signal, noise_std, noise_measurements = self._denoise(
            torch.from_numpy(signal), get_spacing_mm(scan)
        )
        if not denoised_signal.isfinite().all():
            raise RelumenError("the result is not finite; check the scan for extreme values")
        # A magnitude image must not fall below its zero level.
        min_intensity = zero_level.offset + tissue_intensity * min(float(signal.min()), 0)
        if voxels.min() >= 0:
            min_intensity = max(min_intensity, 0)
        result = denoised_signal.numpy() * tissue_intensity + zero_level.offset
        np.copyto(voxels[roi], np.maximum(result, min_intensity), where=foreground_mask)
        measurements["intensity_offset"] = zero_level.offset

        results = {"denoised": _restore_orientation(voxels, scan, stored_scan)}
        if noise_std is not None:
            noise_map = np.zeros_like(voxels)
            np.multiply(noise_std.numpy(), tissue_intensity, noise_map[roi], where=foreground_mask)
            results["noise"] = _restore_orientation(noise_map, scan, stored_scan)
        measurements |= {
            name: value * tissue_intensity for name, value in noise_measurements.items()
        }
        return Prediction(
            results,
            {"tissue_intensity": tissue_intensity, **measurements},
            warnings=warnings,
        )

    @torch.inference_mode()
    def _denoise(
        self, scan: Tensor, spacing_mm: tuple[float, ...]
    ) -> tuple[Tensor, Tensor | None, dict[str, float]]:
        image = to_device(self.device, scan)[None, None]
        with self.engine.autocast():
            denoised, noise_std = self.network.denoise_scan(
                image, spacing_mm, self.inferer, self.strength
            )
        tissue_mask = image.flatten()[::_SAMPLE_STEP].abs() > _MIN_TISSUE_INTENSITY
        tissue_mask |= ~tissue_mask.any()

        def sample_tissue(volume: Tensor) -> Tensor:
            return volume.flatten()[::_SAMPLE_STEP][tissue_mask]

        residual = sample_tissue(denoised) - sample_tissue(image)
        measurements = {"removed_rms": residual.square().mean().sqrt().item()}
        if noise_std is not None:
            measurements["noise_sigma"] = sample_tissue(noise_std).median().item()
            noise_std = noise_std[0, 0].float().cpu()
        return denoised[0, 0].cpu(), noise_std, measurements


def _measure_results(volumes: Mapping[str, MetaTensor]) -> dict[str, float]:
    """Return the measurements that transforms can change, from the final `volumes`."""
    denoised = volumes["denoised"].numpy()
    zero_level = estimate_zero_level(denoised, np.ones(denoised.shape, bool))
    signal = np.where(zero_level.background_mask, np.float32(0), denoised - zero_level.offset)
    if not signal.any():
        raise RelumenError("postprocessing: pred holds no signal: all its voxels are equal")
    tissue_intensity = estimate_tissue_intensity(signal)
    tissue_mask = np.abs(signal) > _MIN_TISSUE_INTENSITY * tissue_intensity
    residual = denoised[tissue_mask] - volumes["input"].numpy()[tissue_mask]
    measurements = {
        "tissue_intensity": tissue_intensity,
        "intensity_offset": zero_level.offset,
        "removed_rms": float(np.sqrt(np.square(residual, dtype=np.float64).mean())),
    }
    if "noise" in volumes:
        measurements["noise_sigma"] = float(np.median(volumes["noise"].numpy()[tissue_mask]))
    return measurements


def _restore_orientation(
    voxels: NDArray[np.float32], ras_scan: MetaTensor, stored_scan: MetaTensor
) -> MetaTensor:
    """Reorient `voxels` from the grid of `ras_scan` to that of `stored_scan`."""
    volume = reorient_like(create_volume(voxels, ras_scan.affine.numpy()), stored_scan)
    volume.affine = stored_scan.affine
    return volume


def estimate_tissue_intensity(voxels: NDArray[np.float32]) -> float:
    """Return the median of the brighter voxels, which is robust to air and to outliers."""
    stride = (np.count_nonzero(voxels) // _INTENSITY_SAMPLE_COUNT) | 1  # odd, to avoid aliasing
    sample = voxels.ravel()[::stride]
    magnitudes = np.abs(sample[sample != 0] if sample.any() else voxels[voxels != 0])
    threshold = np.percentile(magnitudes, 99, method="lower") / 4
    return float(np.median(magnitudes[magnitudes >= threshold]))
