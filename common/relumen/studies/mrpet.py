"""The comparisons of the MR-PET paper."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor
from torch.nn import functional

import relumen
from relumen.data.volume import create_volume
from relumen.metrics.topology import draw_barcodes
from relumen.metrics.uptake import bland_altman
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.mrpet.data.references import Reference, ReferenceFiles, find_references
from relumen.mrpet.evaluation.metrics import MraScorer, PetScorer
from relumen.mrpet.reconstruction import MrResult
from relumen.mrpet.reconstruction.kspace_preprocessing import PreprocessedKSpace
from relumen.mrpet.reconstruction.mr_scan import MrScan
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.mrpet.training.sampling import LearnedSampling
from relumen.physics.sense import SenseOperator
from relumen.reporting.case_report import ImagePanel, TablePanel
from relumen.reporting.plots import Plot, create_plot
from relumen.runtime.allocator import retain_freed_memory
from relumen.runtime.device import get_default_device
from relumen.studies.base import Method, ReportSections, Study
from relumen.studies.mrpet_baselines import crop_central_slab, iterate_filtered_osem
from relumen.studies.tables import Column, MethodResult, Results, create_score_row
from relumen.studies.variants import Options

ACCELERATIONS = (4, 6, 8, 10)
COUNT_FRACTIONS = (0.0625, 0.125)
CLASSICAL_MR_TITLES = {
    "zero_filling": "Zero-filling",
    "sense": "SENSE",
    "grappa": "GRAPPA",
    "wavelet_cs": "Wavelet CS",
    "hankel_cs": "Hankel CS",
}
# "ours" is the stored name of the compact network's variant.
COMPARED_METHODS = [*CLASSICAL_MR_TITLES, "osem", "unet", "wgan", "ours", "shipped"]
ABLATION_METHODS = ["ours", "no_hankel", "no_attention", "no_consistency", "no_topology"]
_ABLATION_ACCELERATION = 8
_MIN_VESSEL_METRICS_ACCELERATION = 8
_PLOTTED_ACCELERATION = 10
_BLOCK_SIZE_VOXELS = 6  # of the cubes in the Bland-Altman plots
_MIN_BLOCK_BRAIN_FRACTION = 0.9

# Yields candidate images of a PET acquisition, given any MR guidance.
PetReconstructFunction = Callable[[PetAcquisition, MetaTensor | None], Iterator[Tensor]]


class MrPetStudy(Study):
    """Compares classical and learned reconstructions, ablations and sampling on MR and PET."""

    bundle = "mrpet_vascular"
    note = "Every scan is simulated from a reference image, which is either real or generated."

    def __init__(self, options: Options) -> None:
        super().__init__(options, find_references)

    def create_methods(self) -> dict[str, Method]:
        methods = self.create_variant_methods(self._score_variant)
        for name, title in CLASSICAL_MR_TITLES.items():
            methods[name] = Method(title, partial(self._score_classical_mr, name))
        return methods | {
            "osem": Method("Filtered OSEM", self._score_osem),
            "shipped": Method("Shipped weights", self._score_shipped_weights),
        }

    def create_sections(self, results: Results) -> ReportSections:
        def compare_methods(caption: str, columns: list[Column]) -> list[TablePanel]:
            return results.create_table(caption, COMPARED_METHODS, columns, "ours")

        ablation_columns = [*_create_mr_columns(scan="R8")[:4], *_create_pet_columns(0.125)]
        return {
            "Angiograms": compare_methods("PSNR, dB.", _create_acceleration_columns("psnr")),
            "Their SSIM": compare_methods("SSIM.", _create_acceleration_columns("ssim")),
            **{
                f"{kind.title()} references at R = 10": compare_methods(
                    f"The {kind} ones.", _create_mr_columns(scan="R10", kind=kind)
                )
                for kind in ("generated", "real")
            },
            "Projections at R = 10": _create_projection_panels(results),
            "Barcodes at R = 10": _plot_barcodes(results),
            **{
                f"PET at {100 * fraction:g}%": compare_methods(
                    f"At {100 * fraction:g}%.", _create_pet_columns(fraction)
                )
                for fraction in COUNT_FRACTIONS
            },
            "Bland-Altman plots of PET at 6.25%": _plot_bland_altman(results),
            "Ablations": results.create_table(
                "At R = 8 and 12.5%.", ABLATION_METHODS, ablation_columns, "ours"
            ),
            "Sampling": results.create_table(
                "At R = 8, and half of the views.", ["fixed", "learned"], ablation_columns, "fixed"
            ),
        }

    def _score_variant(self, name: str) -> MethodResult:
        predictor = self.variants.load_predictor(name)
        sampling = self.variants.create_parser(name).get_parsed_content("sampling")
        if sampling:
            sampling = sampling.load_checkpoint(self.variants.get_directory(name) / "checkpoint.pt")
        accelerations = ACCELERATIONS if name in COMPARED_METHODS else (_ABLATION_ACCELERATION,)
        return self._score_network(predictor, accelerations, sampling)

    def _score_shipped_weights(self) -> MethodResult:
        return self._score_network(relumen.load(self.bundle))

    def _score_classical_mr(self, name: str) -> MethodResult:
        strengths = (1,) if name == "zero_filling" else (0.5, 1, 2)
        return self._score_mr(
            [relumen.load(self.bundle, method=name, strength=strength) for strength in strengths]
        )

    def _score_osem(self) -> MethodResult:
        return self._score_pet(lambda acquisition, _: iterate_filtered_osem(acquisition))

    def _score_network(
        self,
        predictor: Any,
        accelerations: tuple[int, ...] = ACCELERATIONS,
        sampling: LearnedSampling | None = None,
    ) -> MethodResult:
        def reconstruct_pet(
            acquisition: PetAcquisition, mr_guidance: MetaTensor | None
        ) -> Iterator[Tensor]:
            frames = PetFrames.from_input(
                acquisition, predictor.options.pet_iterations, predictor.device
            )
            mr = None if mr_guidance is None else MrResult(mr_guidance)
            yield (predictor.method.pet.reconstruct(frames, mr).images * frames.unit_factors).cpu()

        mr_result = self._score_mr([predictor], accelerations, sampling)
        pet_result = self._score_pet(reconstruct_pet, sampling)
        return mr_result | pet_result | {"rows": mr_result["rows"] + pet_result["rows"]}

    @torch.inference_mode()
    @retain_freed_memory()
    def _score_mr(
        self,
        predictors: list[Any],
        accelerations: tuple[int, ...] = ACCELERATIONS,
        sampling: LearnedSampling | None = None,
    ) -> MethodResult:
        """Score each scan with whichever of `predictors` gives it the highest PSNR."""
        result: MethodResult = {"rows": []}
        # Generated cases come first, so that the report plots one of them.
        for files in sorted(self.cases, key=_is_generated, reverse=True):
            angiograms = self._load_angiograms(files)
            if not angiograms:
                continue
            reference = MetaTensor(angiograms["slab"], affine=angiograms["affine"])
            scorer = MraScorer(reference)
            mask = None
            if sampling:
                mask = sampling.sample_kspace_mask(reference.shape[1:], _create_generator())
            for acceleration in accelerations:
                scan = self._load_mr_scan(reference, files.name, acceleration, mask)
                candidates = (
                    predictor.method.mr.reconstruct(scan, predictor.options).angiogram.as_tensor()
                    for predictor in predictors
                )
                image = max(candidates, key=scorer.compute_psnr)
                metrics = scorer.compute_fidelity_metrics(image)
                if acceleration >= _MIN_VESSEL_METRICS_ACCELERATION and min(image.shape) > 1:
                    metrics |= scorer.compute_vessel_metrics(image)
                    if acceleration == _PLOTTED_ACCELERATION and "bars" not in result:
                        result |= _compute_plot_data(scorer, image)
                result["rows"].append(_create_row(files, metrics, f"R{acceleration}"))
        return result

    def _load_mr_scan(
        self, reference: MetaTensor, name: str, acceleration: int, mask: Tensor | None
    ) -> MrScan:
        """Simulate and preprocess an acquisition, from the cache unless a variant gives `mask`.

        Estimating the coil maps takes as long as most reconstructions.
        """

        def simulate_scan() -> dict[str, Any]:
            raw = Protocol(acceleration).simulate_mr(reference, name, mask)
            return _serialise_mr_scan(MrScan.from_input(raw, "cpu"))

        if mask is None:
            stored = self.load_or_compute(f"mr/{name} R{acceleration}", simulate_scan)
        else:
            stored = simulate_scan()
        return _deserialise_mr_scan(stored, reference)

    def _load_angiograms(self, files: ReferenceFiles) -> dict[str, Any]:
        return self.load_or_compute(f"mr/{files.name}", partial(self._compute_angiograms, files))

    def _compute_angiograms(self, files: ReferenceFiles) -> dict[str, Any]:
        """Compute the scored "slab", and "guide": the full SENSE image that guides PET networks.

        The result is empty for a case without an angiogram.
        """
        reference = files.read()
        if reference.mra is None:
            return {}
        full_volume = get_scan_matrix_reference(reference)
        slab = crop_central_slab(full_volume, self.settings["slab_planes"]).as_tensor()
        angiograms = {"slab": slab, "affine": full_volume.affine}
        if reference.pet is not None:
            inputs = {"mr": Protocol().simulate_mr(full_volume, files.name)}
            sense = relumen.load(self.bundle, method="sense").predict(inputs).volumes["mra"]
            angiograms["guide"] = sense.as_tensor()
        return angiograms

    @torch.inference_mode()
    def _score_pet(
        self, reconstruct: PetReconstructFunction, sampling: LearnedSampling | None = None
    ) -> MethodResult:
        """Score each scan with whichever image from `reconstruct` has the lowest error."""
        result: MethodResult = {"rows": [], "cells": []}  # "cells" holds the block means
        for files in self.cases:
            reference = files.read(mra=False)
            if reference.pet is None:
                continue
            reference = _average_frames(reference)
            scorer = PetScorer(reference)
            mr_guidance = None
            if angiograms := self._load_angiograms(files):
                mr_guidance = MetaTensor(angiograms["guide"], affine=angiograms["affine"])
            for count_fraction in COUNT_FRACTIONS:
                acquisition = Protocol(count_share=count_fraction).simulate_pet(
                    reference, files.name
                )
                if sampling:
                    acquisition = _apply_view_mask(acquisition, sampling)
                candidates = reconstruct(acquisition, mr_guidance)
                image = min(
                    candidates, key=lambda candidate: scorer.compute_relative_errors(candidate)[0]
                )
                metrics = scorer.compute_metrics(image)
                result["rows"].append(_create_row(files, metrics, f"{count_fraction}"))
                if count_fraction == COUNT_FRACTIONS[0]:
                    result["cells"].append(_compute_block_means(scorer, image))
        return result


def _serialise_mr_scan(scan: MrScan) -> dict[str, Any]:
    """Convert `scan` to a cache entry. The keys are part of the stored format."""
    problem = scan.problem
    return {
        "kspace": problem.kspace,
        "calibration": problem.calibration,
        "aliased": problem.aliased,
        "noise": problem.noise,
        "scale": problem.scale,
        "power": problem.power,
        "outer_rms": problem.outer_rms,
        "second_maps": problem.second_maps,
        "maps": problem.operator.maps,
        "mask": problem.operator.mask,
        "second_image": scan.second_image,
    }


def _deserialise_mr_scan(stored: dict[str, Any], reference: MetaTensor) -> MrScan:
    """Restore a cache entry on the default device. Older entries lack the optional keys."""
    values: dict[str, Any] = {
        key: value.to(get_default_device()) if torch.is_tensor(value) else value
        for key, value in stored.items()
    }
    problem = PreprocessedKSpace(
        kspace=values["kspace"],
        calibration=values["calibration"],
        operator=SenseOperator(values["maps"], values["mask"]),
        aliased=values["aliased"],
        noise=values["noise"],
        scale=values["scale"],
        power=values["power"],
        outer_rms=values.get("outer_rms", 0.0),
        second_maps=values.get("second_maps"),
    )
    return MrScan(problem, reference.shape, reference.affine.numpy(), values.get("second_image"))


def _average_frames(reference: Reference) -> Reference:
    """Replace a dynamic PET reference by the weighted mean of its frames."""
    assert reference.pet is not None
    weights = reference.labels.frame_weights.expand(len(reference.pet), 1, 1, 1)
    mean = (reference.pet.as_tensor() * weights / weights.sum()).sum(0, keepdim=True)
    pet = create_volume(mean.numpy(), reference.pet.affine.numpy())
    return replace(reference, pet=pet, labels=replace(reference.labels, frame_durations_s=None))


def _apply_view_mask(acquisition: PetAcquisition, sampling: LearnedSampling) -> PetAcquisition:
    """Set the normalisation of the views that `sampling` omits to zero."""
    if acquisition.normalisation is None:
        return acquisition
    mask = sampling.sample_view_mask(
        acquisition.sinogram.scanner.view_count, _create_generator()
    ).numpy()
    return replace(acquisition, normalisation=acquisition.normalisation * mask[:, None])


def _create_generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _is_generated(files: ReferenceFiles) -> bool:
    return files.read_labels().simulated


def _create_row(
    files: ReferenceFiles, metrics: dict[str, float], scan_label: str
) -> dict[str, Any]:
    kind = "generated" if _is_generated(files) else "real"
    return create_score_row(files.subject, metrics, scan=scan_label, kind=kind)


def _compute_plot_data(scorer: MraScorer, image: Tensor) -> dict[str, Any]:
    """Compute the barcodes and maximum intensity projections of the reference and of `image`."""
    volumes = scorer.reference_magnitude, image
    return {
        "bars": [list(map(torch.from_numpy, scorer.compute_barcode(volume))) for volume in volumes],
        "projections": [volume.amax(0) / scorer.tissue_intensity for volume in volumes],
    }


def _compute_block_means(scorer: PetScorer, image: Tensor) -> Tensor:
    """Average `image` and the reference in cubes inside the brain.

    Returns:
        The means relative to the reference's mean in the brain, shaped (2, cubes).
    """
    prediction = image[0][tuple(map(slice, scorer.total.shape))]
    volumes = torch.stack([prediction, scorer.total, scorer.brain_mask.float()])
    means = functional.avg_pool3d(volumes, _BLOCK_SIZE_VOXELS).flatten(1)
    is_in_brain = means[2] > _MIN_BLOCK_BRAIN_FRACTION
    return means[:2, is_in_brain] / scorer.total[scorer.brain_mask].mean()


def _create_acceleration_columns(metric: str) -> list[Column]:
    return [
        Column(f"R = {acceleration}", metric, scan=f"R{acceleration}")
        for acceleration in ACCELERATIONS
    ]


def _create_mr_columns(**labels: str) -> list[Column]:
    metric_by_title = {
        "PSNR, dB": "psnr",
        "SSIM": "ssim",
        "Sharpness": "sharpness",
        "Branch recall": "branch_recall",
        "Precision": "branch_precision",
        "Completeness": "branch_completeness",
        "Topology": "topological_similarity",
    }
    return [Column(title, metric, 1, **labels) for title, metric in metric_by_title.items()]


def _create_pet_columns(count_fraction: float) -> list[Column]:
    label = f"{count_fraction}"
    return [
        Column("PET error, %", "pet_error", 100, scan=label),
        Column("Brain recovery", "background_recovery", scan=label),
        Column("Contrast recovery", "contrast_recovery", scan=label),
        Column("Gradient fidelity", "gradient_fidelity", scan=label),
    ]


def _collect_plot_data(results: Results, key: str) -> dict[str, Any]:
    """Collect one entry of `_compute_plot_data` by title: the reference's, then each method's."""
    plot_data: dict[str, Any] = {}
    for name in results.filter_scored(["wavelet_cs", "unet", "ours"]):
        if key in results.by_method[name]:
            reference_data, method_data = results.by_method[name][key]
            plot_data.setdefault("Reference", reference_data)
            plot_data[results.titles[name]] = method_data
    return plot_data


def _create_projection_panels(results: Results) -> list[ImagePanel]:
    return [
        ImagePanel(title, projection.numpy().T[::-1], (0, 5), (1, 1))
        for title, projection in _collect_plot_data(results, "projections").items()
    ]


def _plot_barcodes(results: Results) -> list[Plot]:
    barcodes = {
        title: (barcode[0].numpy(), barcode[1].numpy())
        for title, barcode in _collect_plot_data(results, "bars").items()
    }
    return [Plot("Of the vessel tree above", draw_barcodes(barcodes))] if barcodes else []


def _plot_bland_altman(results: Results) -> list[Plot]:
    plots = []
    for name in results.filter_scored(["osem", "wgan", "ours"]):
        block_means = results.by_method[name]["cells"]
        if not block_means:
            continue
        prediction, reference = torch.cat(block_means, 1).numpy()
        limits = bland_altman(prediction, reference)
        bias, lower, upper = limits
        caption = f"{results.titles[name]}: {bias:+.3f}, within {lower:+.3f} to {upper:+.3f}"
        plot, axes = create_plot(caption)
        axes.plot(np.mean([prediction, reference], 0), prediction - reference, ".", markersize=2)
        axes.hlines(limits, 0, 1, "k", "--", transform=axes.get_yaxis_transform())
        axes.set(xlabel="Uptake in a cube / mean uptake in the brain", ylim=(-0.3, 0.3))
        plots.append(plot)
    return plots
