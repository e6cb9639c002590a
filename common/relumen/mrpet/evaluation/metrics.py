"""Metrics of an MR-PET reconstruction and of its findings, against the reference."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.metrics import compute_roc_auc
from scipy import ndimage
from torch import Tensor

from relumen.data.volume import get_spacing_mm
from relumen.metrics.grades import compute_agreement
from relumen.metrics.similarity import mse, psnr_db, ssim
from relumen.metrics.topology import Barcode, barcode
from relumen.metrics.uptake import UptakeMetric
from relumen.metrics.vascular import VascularMetric
from relumen.metrics.vessel_tree import VesselTree
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.data.labels import Findings
from relumen.mrpet.data.references import Labels, Polyline, Reference, Region
from relumen.mrpet.inference.vessel_segmenter import (
    MIN_VESSEL_CONTRAST,
    VesselSegmenter,
    compute_head_mask,
    compute_scalp_mask,
)
from relumen.mrpet.models.pet_data import compute_mean_uptake
from relumen.transforms.grid import interpolate_at

# Intensities, as multiples of the tissue intensity.
_OCCLUDED_MAX_INTENSITY = 1.2
_PATENCY_THRESHOLD = 1.45
_PATENT_MIN_INTENSITY = 1.9

_BRAIN_MIN_UPTAKE_FRACTION = 0.3  # of the mean uptake, for a reference without a region map
_BOOTSTRAP_SAMPLE_COUNT = 400

type TaskResult = tuple[Mapping[str, Any], Findings]  # a case's predicted findings, and its labels


class MraScorer:
    """Scores angiograms inside the head mask. The data range is the reference's maximum."""

    def __init__(self, reference: MetaTensor) -> None:
        self.reference_volume = reference
        self.reference_magnitude = reference.as_tensor().abs()
        self.tissue_intensity = estimate_mr_tissue_intensity(self.reference_magnitude)
        self.data_range = self.reference_magnitude.max().item()
        self.head_mask = torch.from_numpy(
            compute_head_mask(self.reference_magnitude, self.tissue_intensity, axes=(0,))
        )

    def compute_psnr(self, image: Tensor) -> float:
        """Compute the PSNR in dB."""
        return psnr_db(image, self.reference_magnitude, self.head_mask, self.data_range)

    def compute_fidelity_metrics(self, image: Tensor) -> dict[str, float]:
        """Compute PSNR and SSIM."""
        return {
            "psnr": self.compute_psnr(image),
            "ssim": ssim(image, self.reference_magnitude, self.head_mask, self.data_range),
        }

    def compute_vessel_metrics(self, image: Tensor) -> dict[str, float]:
        """Compute the metrics of the intracranial vessel tree."""
        segmenter = self._segmenter
        return VascularMetric(segmenter.spacing_mm, segmenter.contrast).compute_metrics(
            segmenter.suppress_scalp(image.numpy()),
            segmenter.suppress_scalp(self.reference_magnitude.numpy()),
        )

    def compute_barcode(self, image: Tensor) -> Barcode:
        """Compute the persistence barcode of the intracranial vessel tree."""
        mask = self._segmenter.segment(image.numpy())
        return barcode(VesselTree(mask, self._segmenter.spacing_mm))

    def compute_hallucination_metrics(self, image: Tensor, labels: Labels) -> dict[str, float]:
        """Compute the hallucination metrics that `labels` allow.

        Returns:
            `bridged`, which is 1 if the clot is falsely recanalised, and `gained_gaps`, the
            fraction of patent arteries with a false occlusion.
        """
        volumes = [
            MetaTensor(voxels / self.tissue_intensity, affine=self.reference_volume.affine)
            for voxels in (self.reference_magnitude, image)
        ]

        def sample_profiles(line: Polyline) -> list[Any]:
            return [interpolate_at(volume, np.array(line), 1, "constant") for volume in volumes]

        metrics = {}
        if labels.clot:
            expected, actual = sample_profiles(labels.clot)
            is_occluded = (expected > 0) & (expected < _OCCLUDED_MAX_INTENSITY)
            if is_occluded.any():
                metrics["bridged"] = float(actual[is_occluded].min() > _PATENCY_THRESHOLD)
        false_occlusions = []
        for centreline in labels.patent_arteries.values():
            expected, actual = sample_profiles(centreline)
            is_patent = expected > _PATENT_MIN_INTENSITY
            if is_patent.any():
                false_occlusions.append(actual[is_patent].min() < _PATENCY_THRESHOLD)
        if false_occlusions:
            metrics["gained_gaps"] = float(np.mean(false_occlusions))
        return metrics

    @cached_property
    def _segmenter(self) -> VesselSegmenter:
        spacing_mm = get_spacing_mm(self.reference_volume)
        return VesselSegmenter(
            spacing_mm,
            MIN_VESSEL_CONTRAST * self.tissue_intensity,
            self.tissue_intensity,
            compute_scalp_mask(self.head_mask.numpy(), spacing_mm),
        )


class PetScorer:
    """Scores PET frames, (frames, x, y, z), inside the brain mask."""

    def __init__(self, reference: Reference) -> None:
        assert reference.pet is not None
        self.frames = reference.pet.as_tensor()
        self.durations = reference.labels.frame_weights
        self.total = self._sum_frames(self.frames)
        if reference.regions is None:
            threshold = _BRAIN_MIN_UPTAKE_FRACTION * compute_mean_uptake(self.total)
            self.regions = 1.0 * (self.total > threshold)
        else:
            self.regions = reference.regions.as_tensor()
        self.brain_mask = self.regions > 0

    def compute_relative_errors(self, frames: Tensor) -> list[float]:
        """Compute MSE / the reference's mean square for the summed frames, then for each frame."""
        frames = _crop_like(frames, self.frames)
        pairs = [(self._sum_frames(frames), self.total), *zip(frames, self.frames, strict=True)]
        return [
            mse(image, reference, self.brain_mask)
            / reference[self.brain_mask].square().mean().item()
            for image, reference in pairs
        ]

    def compute_metrics(self, frames: Tensor) -> dict[str, float]:
        """Compute the relative errors, and the uptake metrics of the summed frames."""
        total_error, *frame_errors = self.compute_relative_errors(frames)
        uptake_metrics = self.compute_uptake_metrics(
            self._sum_frames(_crop_like(frames, self.frames))
        )
        return {
            "pet_error": total_error,
            "pet_frame_error": float(np.mean(frame_errors)),
            **uptake_metrics,
        }

    def compute_uptake_metrics(self, total: Tensor) -> dict[str, float]:
        """Compute the uptake metrics of `total`, the duration-weighted sum of the frames."""
        image = _crop_like(total, self.total).numpy()
        reference = self.total.numpy()
        healthy_mask = (self.regions == Region.BRAIN).numpy()
        lesion_mask = ((self.regions == Region.PENUMBRA) | (self.regions == Region.CORE)).numpy()
        metrics = UptakeMetric().compute_metrics(
            image,
            reference,
            lesion=lesion_mask,
            background=healthy_mask,
            head=self.brain_mask.numpy(),
        )
        hot_spot_mask = (self.regions == Region.HOT_SPOT).numpy()
        if hot_spot_mask.any():
            shell_mask = (
                healthy_mask
                & ndimage.binary_dilation(hot_spot_mask, iterations=5)
                & ~ndimage.binary_dilation(hot_spot_mask, iterations=2)
            )
            contrast = image[hot_spot_mask].mean() - image[shell_mask].mean()
            reference_contrast = reference[hot_spot_mask].mean() - reference[shell_mask].mean()
            metrics["hot_spot_contrast"] = float(contrast / reference_contrast)
        return metrics

    def _sum_frames(self, frames: Tensor) -> Tensor:
        return (frames * self.durations).sum(0)


def _crop_like(values: Tensor, reference: Tensor) -> Tensor:
    return values[tuple(map(slice, reference.shape))]


def compute_task_metrics(cases: Sequence[TaskResult]) -> dict[str, float]:
    """Compute the task heads' metrics, omitting those that are undefined for `cases`."""
    occlusions = [(findings, bool(labels.occlusion)) for findings, labels in cases]
    mismatches = [(findings, bool(labels.mismatch)) for findings, labels in cases]
    return {
        **_compute_binary_metrics("occlusion", occlusions),
        **_compute_binary_metrics("mismatch", mismatches),
        **_compute_collateral_metrics(cases),
        **_compute_stenosis_metrics(cases),
    }


def _compute_binary_metrics(
    task: str, cases: Sequence[tuple[Mapping[str, Any], bool]]
) -> dict[str, float]:
    key = f"{task}_score"
    rows = [(findings[key], label) for findings, label in cases if key in findings]
    if len({label for _, label in rows}) < 2:
        return {}
    scores, labels = torch.tensor(rows).T
    return {
        f"{task}_auroc": float(compute_roc_auc(scores, labels)),  # type: ignore[arg-type]
        f"{task}_accuracy": ((scores > 0.5) == labels).float().mean().item(),
    }


def _compute_collateral_metrics(cases: Sequence[TaskResult]) -> dict[str, float]:
    key = "collateral_grade_if_occluded"
    grade_pairs = [
        (findings[key], labels.collateral_grade)
        for findings, labels in cases
        if key in findings and labels.collateral_grade is not None
    ]
    if len({label for _, label in grade_pairs}) < 2:
        return {}
    # Only the main process calls this, so a MONAI metric would block on the other ranks.
    return {"collateral_kappa": compute_agreement(*torch.tensor(grade_pairs).T)["kappa"]}


def _compute_stenosis_metrics(cases: Sequence[TaskResult]) -> dict[str, float]:
    """Compute the accuracy of the site on the cases with a stenosis, and on those without."""
    metrics = {}
    for name, has_stenosis in (("stenosis_named", True), ("stenosis_ruled_out", False)):
        is_correct = [
            findings["stenosis"] == labels.stenosis
            for findings, labels in cases
            if "stenosis" in findings and bool(labels.stenosis) == has_stenosis
        ]
        if is_correct:
            metrics[name] = float(np.mean(is_correct))
    return metrics


def compute_task_intervals(cases: Sequence[TaskResult]) -> dict[str, list[float]]:
    """Return [value, lower, upper] for each task metric, with a 95% bootstrap interval."""
    rng = np.random.default_rng(0)
    resamples = rng.integers(len(cases), size=(_BOOTSTRAP_SAMPLE_COUNT, len(cases)))
    bootstrap_metrics = [
        compute_task_metrics([cases[index] for index in indices]) for indices in resamples.tolist()
    ]
    intervals = {}
    for name, value in compute_task_metrics(cases).items():
        samples = [metrics[name] for metrics in bootstrap_metrics if name in metrics]
        intervals[name] = [value, *np.percentile(samples, [2.5, 97.5]).tolist()]
    return intervals
