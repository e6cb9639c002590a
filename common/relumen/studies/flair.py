"""The comparisons of the HDnGAN paper."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor

import relumen
from relumen.data.volume import compute_bounding_box
from relumen.flair.data.discovery import ScanFiles, find_scans
from relumen.flair.data.scans import Scan, load_scan
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.evaluation.metrics import FlairScorer
from relumen.io.atomic import stage_files
from relumen.io.nifti import write_nifti
from relumen.io.weights import blend_weights
from relumen.networks.vgg import load_vgg16
from relumen.reporting.case_report import ImagePanel
from relumen.reporting.plots import Plot
from relumen.runtime.device import get_default_device
from relumen.studies.base import Method, ReportSections, Study
from relumen.studies.flair_baselines import run_adaptive_non_local_means, run_bm4d
from relumen.studies.tables import Column, MethodResult, Results, create_score_row
from relumen.studies.variants import Options, logger

DenoiseFunction = Callable[[Scan, Tensor], Tensor]
CLASSICAL_METHODS = ["input", "aonlm", "bm4d"]
NETWORK_METHODS = ["munet_2d", "munet", "gan_3d", "hdngan"]
COMPARED_METHODS = [*CLASSICAL_METHODS, *NETWORK_METHODS, "shipped"]
METHOD_BY_LAMBDA = {
    "0": "munet",
    "1e-5": "lambda_5",
    "1e-4": "lambda_4",
    "1e-3": "hdngan",
    "0.01": "lambda_2",
    "0.1": "lambda_1",
    "1": "lambda_0",
    "∞": "lambda_inf",
}
BLEND_MODES = ("weights", "images")
BLEND_ALPHAS = (0.25, 0.5, 0.75)
_BRAIN_MARGIN_VOXELS = 8
_DISPLAY_WINDOW = (0.3, 1.7)  # relative to the brain's mean


class FlairStudy(Study):
    """Compares classical filters, generators, adversarial weights and blends on FLAIR scans."""

    bundle = "hdngan_flair"
    note = "Clean scans were given simulated noise, and all added noise is simulated."

    def __init__(self, options: Options) -> None:
        super().__init__(options, find_scans)
        overlays = self.variants.overlays.values()
        self.added_noise_levels = sorted({overlay.get("added_noise", 0.0) for overlay in overlays})
        self.vgg = options.vgg_weights and load_vgg16(options.vgg_weights).to(get_default_device())
        if not self.vgg:
            logger.warning("The VGG distance is skipped: --vgg-weights is not set.")

    def create_methods(self) -> dict[str, Method]:
        baselines: dict[str, tuple[str, DenoiseFunction]] = {
            "input": ("Input", lambda _, noisy: noisy),
            "aonlm": ("Adaptive non-local means", _run_aonlm),
            "bm4d": ("BM4D", self._run_bm4d),
            "shipped": ("Shipped weights", partial(_run_predictor, relumen.load(self.bundle))),
        }
        methods = self.create_variant_methods(self._score_variant)
        if {"munet", "lambda_inf"} <= methods.keys():
            for mode, alpha in itertools.product(BLEND_MODES, BLEND_ALPHAS):
                score = partial(self._score_blend, mode, alpha)
                methods[f"{mode}_{alpha}"] = Method(f"Blended {mode}, {alpha}", score)
        for name, (title, denoise) in baselines.items():
            score = partial(self._score_denoiser, denoise, self.added_noise_levels, name)
            methods[name] = Method(title, score)
        return methods

    def create_sections(self, results: Results) -> ReportSections:
        columns = _create_columns(0.0)

        def plot_sweeps(x_label: str, sweeps: dict[str, dict[Any, str]]) -> list[Plot]:
            return [
                plot
                for column in columns[:2]  # MSE and VGG distance
                for plot in results.plot_sweep(x_label, sweeps, column)
            ]

        blends = {
            mode: {
                0: "munet",
                **{alpha: f"{mode}_{alpha}" for alpha in BLEND_ALPHAS},
                1: "lambda_inf",
            }
            for mode in BLEND_MODES
        }
        sections: ReportSections = {
            "The methods": results.create_table(
                "On the fast scans.", COMPARED_METHODS, columns, "hdngan"
            ),
            "Their results": self._create_slice_panels(
                results, CLASSICAL_METHODS, 0.0, include_reference=True
            ),
            "The networks' results": self._create_slice_panels(results, NETWORK_METHODS, 0.0),
            "The adversarial weight": results.create_table(
                "By λ.", METHOD_BY_LAMBDA.values(), columns, "hdngan"
            ),
            "By λ": plot_sweeps("λ", {"HDnGAN": METHOD_BY_LAMBDA}),
            "Blending MU-Net into λ = ∞": plot_sweeps("Fraction of λ = ∞", blends),
        }
        for added_noise in filter(None, self.added_noise_levels):
            sections |= self._create_added_noise_sections(results, added_noise)
        return sections

    def _create_added_noise_sections(self, results: Results, added_noise: float) -> ReportSections:
        variant_names = [
            name
            for name, overlay in self.variants.overlays.items()
            if overlay.get("added_noise") == added_noise
        ]
        names = [*CLASSICAL_METHODS, *variant_names]
        heading = f"With {added_noise:.0%} more noise"
        return {
            heading: results.create_table(
                f"{heading}.", [*names, "shipped"], _create_columns(added_noise), variant_names[-1]
            ),
            f"Results at {added_noise:.0%}": self._create_slice_panels(results, names, added_noise),
        }

    def _run_bm4d(self, scan: Scan, noisy: Tensor) -> Tensor:
        return run_bm4d(scan, noisy, _measure_noise_level(scan, noisy), self.cache_directory)[0]

    def _score_variant(self, name: str) -> MethodResult:
        added_noise = self.variants.overlays[name].get("added_noise", 0.0)
        denoise = partial(_run_predictor, self.variants.load_predictor(name))
        return self._score_denoiser(denoise, [added_noise], name)

    def _score_blend(self, mode: str, alpha: float) -> MethodResult:
        smooth = self.variants.load_predictor("munet")
        sharp = self.variants.load_predictor("lambda_inf")
        if mode == "weights":
            blend_weights(smooth.network, self.variants.ensure_weights("lambda_inf"), alpha)
            return self._score_denoiser(partial(_run_predictor, smooth), [0.0])

        def blend_images(scan: Scan, noisy: Tensor) -> Tensor:
            smooth_image = _run_predictor(smooth, scan, noisy)
            return smooth_image.lerp(_run_predictor(sharp, scan, noisy), alpha)

        return self._score_denoiser(blend_images, [0.0])

    def _score_denoiser(
        self, denoise: DenoiseFunction, added_noise_levels: list[float], name: str = ""
    ) -> MethodResult:
        """Score every case at each level of added noise, and store a slice of the first case."""
        result: MethodResult = {"rows": []}
        for files in self.cases:
            scan, scorer = self._load_case(files)
            assert scan.fast is not None
            for added_noise in added_noise_levels:
                noisy = scan.fast
                if added_noise:
                    seed_name = f"{files.name} +"
                    noisy = add_seeded_noise(replace(scan, reference=noisy), seed_name, added_noise)
                denoised = denoise(scan, noisy * scan.brain) * scan.brain
                result["rows"].append(
                    create_score_row(files.subject, scorer(denoised), added=f"{added_noise:g}")
                )
                result.setdefault(f"slice/{added_noise}", _extract_central_slice(denoised))
                if name in COMPARED_METHODS and not added_noise:
                    self._write_image(name, files, scan, denoised)
        return result

    @cache  # noqa: B019
    def _load_case(self, files: ScanFiles) -> tuple[Scan, FlairScorer]:
        """Load the central axial slab of a case, masked to the brain as in the paper."""
        scan = load_scan(files)
        noise_level = self.settings["noise_levels"][0]
        fast = add_seeded_noise(scan, files.name, noise_level) if scan.fast is None else scan.fast
        x, y, z = compute_bounding_box(scan.brain.numpy(), _BRAIN_MARGIN_VOXELS)
        crop_width = max(0, z.stop - z.start - self.settings["slab_planes"]) // 2
        roi = x, y, slice(z.start + crop_width, z.stop - crop_width)
        brain = scan.brain[roi].clone()
        slab = replace(
            scan,
            subject=files.name,
            reference=scan.reference[roi] * brain,
            fast=fast[roi] * brain,
            brain=brain,
            lesions=scan.lesions[roi].clone(),
        )
        self._write_image("reference", files, slab, slab.reference)
        return slab, FlairScorer(slab, self.vgg or None, self.settings["vgg_slice_step"])

    def _write_image(self, name: str, files: ScanFiles, scan: Scan, image: Tensor) -> None:
        """Write `image` to `images/<name>/`, as input for `relumen reader-kit`."""
        with stage_files(self.output_directory / "images" / name) as staging_directory:
            write_nifti(staging_directory / f"{files.name}.nii.gz", scan.to_meta_tensor(image))

    def _create_slice_panels(
        self,
        results: Results,
        names: list[str],
        added_noise: float,
        include_reference: bool = False,
    ) -> list[ImagePanel]:
        scan = self._load_case(self.cases[0])[0]
        slices = {"Reference": _extract_central_slice(scan.reference)} if include_reference else {}
        for name in results.filter_scored(names):
            slices[results.titles[name]] = results.by_method[name][f"slice/{added_noise}"]
        pixel_mm = scan.spacing_mm[1], scan.spacing_mm[0]
        return [
            ImagePanel(title, image.numpy().T[::-1], _DISPLAY_WINDOW, pixel_mm)
            for title, image in slices.items()
        ]


def _run_predictor(predictor: Any, scan: Scan, noisy: Tensor) -> Tensor:
    denoised: Tensor = predictor(scan.to_meta_tensor(noisy)).as_tensor()
    return denoised


def _run_aonlm(scan: Scan, noisy: Tensor) -> Tensor:
    return run_adaptive_non_local_means(scan, noisy, _measure_noise_level(scan, noisy))


def _measure_noise_level(scan: Scan, noisy: Tensor) -> float:
    """Measure the true noise level, which the classical filters are given."""
    return (noisy - scan.reference)[scan.brain].std().item()


def _extract_central_slice(volume: Tensor) -> Tensor:
    return volume[..., volume.shape[-1] // 2].clone()


def _create_columns(added_noise: float) -> list[Column]:
    label = f"{added_noise:g}"
    return [
        Column("MSE x 1000", "mse", 1000, added=label),
        Column("VGG distance", "vgg_distance", added=label),
        Column("SSIM", "ssim", added=label),
        Column("Lesion contrast", "lesion_contrast", added=label),
    ]
