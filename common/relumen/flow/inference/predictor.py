"""The 4D flow predictor: a cycle of noisy frames in, and clean ones at twice the resolution out."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks.utils import pixelunshuffle
from nibabel import affines
from torch import Tensor

from relumen.data.quality import log_warnings
from relumen.data.volume import compute_bounding_box
from relumen.errors import RelumenError
from relumen.flow.data.velocity_convention import Matrix, VelocityConvention
from relumen.flow.inference.cycle import CycleBackground, CycleLumen, find_cycle_lumen
from relumen.flow.inference.data_consistency import apply_data_consistency
from relumen.flow.inference.orientation import CanonicalOrientation
from relumen.flow.inference.processing import FlowProcessing
from relumen.flow.inference.quality_checks import (
    check_aliasing,
    check_directions,
    describe_skipped_checks,
)
from relumen.flow.inference.scan import CycleInput, Field, Frame, Scan, to_float_tensor
from relumen.flow.inference.temporal_summary import TemporalSummary
from relumen.flow.inference.user_mask import resample_labels
from relumen.flow.models.generators import (
    PRIOR_CHANNELS,
    Generator,
    LowResolutionBatch,
    estimate_brightness_scale,
)
from relumen.flow.settings import FlowSettings
from relumen.inference.predictor import NetworkPredictor, Prediction
from relumen.inference.transform_chain import Transforms
from relumen.io.weights import blend_weights, find_weights
from relumen.runtime import Precision
from relumen.runtime.allocator import retain_freed_memory
from relumen.runtime.device import to_device

_REPORTED_SETTINGS = ("skip_checks", "use_magnitude", "correct_background", "unwrap")
_CHECK_MARGIN_VOXELS = 5


class FlowPredictor(NetworkPredictor):
    """Super-resolves 4D flow.

    `alpha` is that of the paper's Eq. 9: 1 selects `weights`, and 0 the first stage's
    `smooth_weights`. `preprocessing` transforms each frame's stored `image` and `magnitude`, and
    `postprocessing` its `pred` and `mask`.
    """

    network: Generator

    def __init__(
        self,
        network: Generator,
        inferer: Inferer,
        weights: str | Path,
        bundle_root: str | Path,
        device: torch.device | str,
        amp: bool = True,
        precision: str = Precision.INT8,
        convention: VelocityConvention | None = None,
        skip_checks: str | Sequence[str] = (),
        use_magnitude: bool = True,
        alpha: float = 1.0,
        smooth_weights: str | Path = "smooth",
        correct_background: bool = True,
        unwrap: bool = True,
        preprocessing: Transforms = None,
        postprocessing: Transforms = None,
    ) -> None:
        self.processing = FlowProcessing(preprocessing, postprocessing)
        super().__init__(network, inferer, weights, bundle_root, device, amp, precision)
        self.convention = convention or VelocityConvention()
        self.use_magnitude = use_magnitude
        self.correct_background = correct_background
        self.unwrap = unwrap
        self.skip_checks = FlowSettings.parse(alpha=alpha, skip_checks=skip_checks).skip_checks
        self.blend_settings: dict[str, Any] = {"alpha": alpha}
        if alpha != 1:
            path = find_weights(smooth_weights, bundle_root)
            self.blend_settings["smooth_weights_sha256"] = blend_weights(
                self.network, path, 1 - alpha
            )

    @property
    def settings(self) -> dict[str, Any]:
        attributes = {name: getattr(self, name) for name in _REPORTED_SETTINGS}
        convention = dataclasses.asdict(self.convention)
        settings = super().settings | convention | self.blend_settings | attributes
        return settings | self.processing.settings

    def __call__(
        self, velocity: Field, magnitude: Field | None = None, mask: Field | None = None
    ) -> MetaTensor:
        """Super-resolve one frame (3, x, y, z), or one cycle (frames, 3, x, y, z).

        Args:
            velocity: Without an affine, its voxels count as cubes of 1 mm.
            magnitude: One volume, or one for each frame.
            mask: The lumen on the input's grid or the result's: one volume, or one for each frame.
        """
        if not isinstance(velocity, Tensor | np.ndarray) or velocity.ndim not in (4, 5):
            raise RelumenError("expected an array shaped (3, x, y, z) or (frames, 3, x, y, z)")
        affine = velocity.affine if isinstance(velocity, MetaTensor) else torch.eye(4)
        frames = to_float_tensor(velocity if velocity.ndim == 5 else velocity[None])
        if not len(frames):
            raise RelumenError("the velocity has no frames")
        if magnitude is not None and magnitude.shape[-3:] != frames.shape[-3:]:
            raise RelumenError(
                "the magnitude is not on the velocity's grid: expected "
                f"{tuple(frames.shape[-3:])}, got {tuple(magnitude.shape[-3:])}"
            )
        volumes = {"velocity": frames}
        for name, field in (("magnitude", magnitude), ("mask", mask)):
            if field is not None:
                volumes[name] = _expand_to_frames(name, to_float_tensor(field), len(frames))

        def read_frame(index: int) -> dict[str, MetaTensor]:
            return {name: MetaTensor(v[index], affine=affine) for name, v in volumes.items()}

        results = []
        for prediction in self.predict_cycle(CycleInput(read_frame, len(frames))):
            results.append(prediction.volumes["velocity"])
        log_warnings("The scan", prediction.warnings)
        hr_velocity = torch.stack([result.as_tensor() for result in results])
        return MetaTensor(
            hr_velocity if velocity.ndim == 5 else hr_velocity[0], affine=results[0].affine
        )

    def predict(self, volumes: Mapping[str, MetaTensor]) -> Prediction:
        """Super-resolve a cycle of one frame, whose `volumes` are those of `CycleInput`."""
        (prediction,) = self.predict_cycle(CycleInput(lambda _: volumes, 1))
        return prediction

    @torch.inference_mode()
    def predict_cycle(self, cycle: CycleInput) -> Iterator[Prediction]:
        """Yield each frame's `velocity` and `mask`, and its `input` as the network received it.

        Velocities are in m/s along the array's axes. `lumen_fraction` has the per-frame estimate
        of the wall, and `labels` a given mask that names vessels.
        Memory does not grow with the frame count.
        """
        cycle = self.processing.preprocess_cycle(cycle, self.use_magnitude)
        with retain_freed_memory():
            scan = Scan(cycle, self.convention, self.use_magnitude)
            background, lumen = self._analyse_cycle(scan)
        for index in range(cycle.frame_count):
            with retain_freed_memory():
                frame = scan.read_frame(index)
                with cycle.prefix_errors(index):
                    prediction = self._predict_frame(frame, scan, background, lumen)
            yield prediction

    def _analyse_cycle(self, scan: Scan) -> tuple[CycleBackground | None, CycleLumen]:
        summary = TemporalSummary()
        for velocity in scan.unwrap_frames(self.unwrap):
            summary.add(_rotate(velocity, scan.array_axes_matrix))
        background = CycleBackground(summary, scan) if self.correct_background else None
        images = [
            background.subtract_offset(velocity, weight)[0] if background else velocity
            for velocity, weight in summary.get_combinations()
        ]
        with scan.cycle.prefix_errors():
            lumen = find_cycle_lumen(images, summary.voxel_weights, scan, self._run_network)
        return background, lumen

    def _predict_frame(
        self, frame: Frame, scan: Scan, background: CycleBackground | None, lumen: CycleLumen
    ) -> Prediction:
        velocity = _rotate(frame.velocity, scan.array_axes_matrix)
        velocity, background_m_s = (
            background.subtract_offset(velocity) if background else (velocity, 0.0)
        )
        mask = lumen.mask.clone()
        prior = lumen.prior
        if frame.mask is not None:
            mask = resample_labels(frame.mask, velocity.shape[1:]) > 0
            prior = 2.0 * mask - 1
        hr_velocity, result = self._super_resolve(velocity, frame.magnitude, lumen, prior, scan)
        self._run_checks(frame, velocity, result[3] > 0, scan.affine)
        lumen_fraction = lumen.get_lumen_fraction(result)
        if frame.mask is not None:
            lumen_fraction = mask.float()
            hr_velocity = hr_velocity.where(mask, 0)

        hr_affine = torch.from_numpy(scan.affine @ np.diag([0.5, 0.5, 0.5, 1]))
        warnings = describe_skipped_checks(self.skip_checks) + scan.warnings
        volumes = {
            "velocity": MetaTensor(hr_velocity, affine=hr_affine),
            "mask": MetaTensor(mask, affine=hr_affine),
            "lumen_fraction": MetaTensor(lumen_fraction, affine=hr_affine),
            "input": MetaTensor(velocity, affine=torch.from_numpy(scan.affine)),
        }
        if scan.labels is not None and scan.has_vessel_labels:
            volumes["labels"] = MetaTensor(scan.labels, affine=hr_affine)
        volumes = self.processing.postprocess_frame(volumes)
        lumen_mask = volumes["mask"].as_tensor().flatten()
        speed = volumes["velocity"].as_tensor().flatten(1)[:, lumen_mask].square().sum(0).sqrt()
        return Prediction(
            volumes,
            {
                "lumen_ml": len(speed) * abs(hr_affine.det().item()) / 1000,
                "mean_speed_m_s": speed.mean().item() if len(speed) else 0.0,
                "peak_speed_m_s": speed.max().item() if len(speed) else 0.0,
                "background_m_s": background_m_s,
                "unwrapped_voxels": frame.unwrapped_count,
                "non_finite_voxels": frame.non_finite_count,
            },
            warnings=warnings + (background.fit.warnings if background else []),
        )

    def _super_resolve(
        self,
        velocity: Tensor,
        magnitude: Tensor | None,
        lumen: CycleLumen,
        prior: Tensor,
        scan: Scan,
    ) -> tuple[Tensor, Tensor]:
        """Return a frame's high-resolution velocity in `lumen`, and the network's result."""
        if scan.cycle.frame_count == 1:
            result = lumen.reference_result
            if not lumen.is_given and lumen.mask.equal(result[3] > 0):
                return result[:3], result
        magnitude = magnitude if lumen.use_magnitude else None
        range_m_s = float(velocity.abs().max())
        result = self._run_network(velocity, magnitude, scan.affine, range_m_s, prior)
        return lumen.complete_velocity(velocity, result), result

    def _run_network(
        self,
        velocity: Tensor,
        magnitude: Tensor | None,
        affine: Matrix,
        range_m_s: float,
        prior: Tensor | None = None,
    ) -> Tensor:
        """Return the high-resolution velocity and the lumen's logit, shaped (4, 2x, 2y, 2z)."""
        # A constant magnitude is a placeholder, with no information about the vessels.
        if magnitude is not None and (magnitude.min() != magnitude.max()):
            brightness = magnitude[None] / estimate_brightness_scale(magnitude)
            magnitude_flag = 1.0
        else:
            brightness = torch.zeros_like(velocity[:1])
            magnitude_flag = 0.0
        spacing = affines.voxel_sizes(affine).tolist()
        orientation = CanonicalOrientation.from_velocity(velocity, spacing)
        spacing = [spacing[axis] for axis in orientation.symmetry.order]
        oriented_velocity = orientation.transform_vectors(velocity)
        if prior is None:
            subvoxels = torch.zeros(()).expand(PRIOR_CHANNELS, *oriented_velocity.shape[1:])
        else:
            oriented_prior = orientation.transform_hr_volume(prior)
            subvoxels = pixelunshuffle(oriented_prior[None, None], 3, 2)[0]
        inputs = torch.cat(
            [oriented_velocity, orientation.symmetry.transform_volume(brightness), subvoxels]
        )
        conditioning = [
            torch.tensor([value], device=self.device)
            for value in (range_m_s, spacing, magnitude_flag)
        ]

        def predict_tile(tile: Tensor) -> Tensor:
            with self.engine.autocast():
                outputs = self.network.super_resolve(
                    LowResolutionBatch(*tile.split([3, 1, PRIOR_CHANNELS], 1), *conditioning)
                )
            return torch.cat(outputs, 1)

        result: Tensor = self.inferer(to_device(self.device, inputs[None]), predict_tile)[0].cpu()
        if not range_m_s:
            result[:3] = 0
            result[3] = -1
        if not result.sum().isfinite():
            raise RelumenError("the result is not finite; check the magnitude for extreme values")
        return apply_data_consistency(orientation.restore_result(result), velocity)

    def _run_checks(
        self, frame: Frame, corrected: Tensor, hr_lumen: Tensor, affine: Matrix
    ) -> None:
        """Run the checks. `corrected` has no background offset, and is along the array's axes."""
        lumen = hr_lumen[::2, ::2, ::2]
        if not lumen.any():
            return
        roi = compute_bounding_box(lumen.numpy(), _CHECK_MARGIN_VOXELS)
        if "aliasing" not in self.skip_checks:
            check_aliasing(frame.velocity[:, *roi], lumen[roi], frame.vencs_m_s)
        if "directions" not in self.skip_checks:
            to_stored = np.linalg.inv(self.convention.get_array_axes_matrix(affine))
            check_directions(
                _rotate(corrected[:, *roi], to_stored), lumen[roi], affine, self.convention
            )


def _rotate(velocity: Tensor, matrix: Matrix) -> Tensor:
    rotated: Tensor = torch.tensordot(torch.from_numpy(matrix).float(), velocity, 1)
    return rotated


def _expand_to_frames(name: str, volumes: Tensor, frame_count: int) -> Tensor:
    """Return `volumes`, of which there is one or one for each frame, as (frames, 1, x, y, z)."""
    if volumes.ndim < 3 or volumes.shape[:-3].numel() not in (1, frame_count):
        raise RelumenError(
            f"{name}: has the shape {tuple(volumes.shape)}, but must be one volume or {frame_count}"
        )
    return volumes.reshape(-1, 1, *volumes.shape[-3:]).expand(frame_count, -1, -1, -1, -1)
