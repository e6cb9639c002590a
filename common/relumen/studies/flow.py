"""The comparisons of the 4D flow paper."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

import relumen
from relumen.flow.data.discovery import PairFiles, find_pairs
from relumen.flow.data.regions import split_wall_and_core
from relumen.flow.evaluation.metrics import score_frame
from relumen.flow.evaluation.samples import TSNR_RANGES, iterate_evaluation_samples
from relumen.flow.models.generators import LowResolutionBatch
from relumen.reporting.plots import Plot, plot_curves, plot_point_cloud
from relumen.studies.base import Method, ReportSections, Study
from relumen.studies.tables import Column, MethodResult, Results, create_score_row
from relumen.studies.variants import Options
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.upsampling import upsample_linear

SuperResolveFunction = Callable[[dict[str, MetaTensor]], Tensor]
GAN_METHODS = ["vanilla", "relativistic", "wgan"]
SECOND_STAGE_METHODS = ["alone", *GAN_METHODS]  # all start from the variant "first"
NETWORK_METHODS = ["flownet", *SECOND_STAGE_METHODS]
METHOD_BY_LAMBDA = {"0.0001": "wgan_weak", "0.001": "wgan", "0.01": "wgan_strong"}
BLEND_ALPHAS = (0.25, 0.5, 0.75)
# The stored name of each feature layer, and the submodule of the generator that outputs it.
FEATURE_MODULES = {"middle": "coarse", "end": "fine"}
_POOLED_FEATURE_SIZE = 3
_COLOUR_SCALE_QUANTILE = 0.98


class FlowStudy(Study):
    """Compares generators, adversarial losses and weights, and blends on 4D flow scans."""

    bundle = "4dflow_wgan"
    note = "For flows without a paired scan, acquisitions were simulated at high and low SNR."

    def __init__(self, options: Options) -> None:
        super().__init__(options, find_pairs)

    def create_methods(self) -> dict[str, Method]:
        methods = self.create_variant_methods(self._score_variant)
        for name, alpha in itertools.product(METHOD_BY_LAMBDA.values(), BLEND_ALPHAS):
            if name in methods:
                title = f"{methods[name].title}, alpha {alpha}"
                methods[f"{name}_{alpha}"] = Method(title, partial(self._score_blend, name, alpha))
        return methods | {
            "trilinear": Method("Trilinear", partial(self._score_cases, _upsample_trilinear)),
            "shipped": Method("Shipped weights", self._score_shipped_weights),
        }

    def create_sections(self, results: Results) -> ReportSections:
        create_table = partial(results.create_table, baseline="alone")
        methods = ["trilinear", *NETWORK_METHODS, "shipped"]
        lambda_methods = list(METHOD_BY_LAMBDA.values())
        regions = ("wall", "core")
        blends = {
            f"λ {weight}": {
                0: "first",
                **{alpha: f"{name}_{alpha}" for alpha in BLEND_ALPHAS},
                1: name,
            }
            for weight, name in METHOD_BY_LAMBDA.items()
        }
        snr_columns = [
            Column(f"{snr} SNR, {region}", "vnrmse", 100, region=region, snr=snr)
            for snr in TSNR_RANGES
            for region in regions
        ]
        mre_columns = [
            Column(f"MRE at the {region}, %", "mre", 100, region=region) for region in regions
        ]
        sections: ReportSections = {
            "At the wall": create_table("Over the cycle.", methods, _create_columns(region="wall")),
            "In the core": create_table(
                "Over the cycle, in the core.", methods, _create_columns(region="core")
            ),
            "High against low SNR": create_table("vNRMSE, %.", methods, snr_columns),
            "At peak systole": create_table(
                "At peak systole.", methods, _create_columns(region="wall", period="peak")
            ),
            "The adversarial weight": create_table(
                "By λ.", ["alone", *lambda_methods], mre_columns + snr_columns
            ),
            "Weight interpolation": [
                plot
                for column in mre_columns
                for plot in results.plot_sweep("alpha", blends, column)
            ],
            "Stability": [
                *self._plot_history(results, "Validation MRE, by loss", NETWORK_METHODS, "mre"),
                *self._plot_history(results, "Validation MRE, by λ", lambda_methods, "mre"),
            ],
            "The critics": self._plot_adversarial_losses(results),
        }
        for snr in (*TSNR_RANGES, "other"):
            sections[f"Wall error at {snr} SNR"] = _plot_wall_errors(results, snr)
        sections["Features"] = [
            plot for layer in FEATURE_MODULES for plot in _plot_principal_components(results, layer)
        ]
        return sections

    def _score_variant(self, name: str) -> MethodResult:
        predictor = self.variants.load_predictor(name)
        features = self._extract_features(name, predictor) if name in SECOND_STAGE_METHODS else {}
        return self._score_cases(partial(_run_predictor, predictor)) | features

    def _score_blend(self, name: str, alpha: float) -> MethodResult:
        smooth_weights = self.variants.ensure_weights(self.variants.overlays[name]["from"])
        predictor = self.variants.load_predictor(name, smooth_weights=smooth_weights, alpha=alpha)
        return self._score_cases(partial(_run_predictor, predictor))

    def _score_shipped_weights(self) -> MethodResult:
        predictor = relumen.load(self.bundle, skip_checks=self.settings["skip_checks"])
        return self._score_cases(partial(_run_predictor, predictor))

    def _score_cases(self, super_resolve: SuperResolveFunction) -> MethodResult:
        """Score every sample, and store the first case's wall errors at peak systole."""
        result: MethodResult = {"rows": []}
        for files in self.cases:
            create_samples = partial(self._create_samples, files)
            for sample in self.load_or_compute(f"trials/{files.name}", create_samples)["all"]:
                inputs = {
                    key: MetaTensor(volume, affine=sample["affine"])
                    for key, volume in sample["scan"].items()
                }
                reference = sample["truth"]
                lumen_mask = sample["fluid"]
                labels = sample["labels"]
                prediction = crop_or_pad(super_resolve(inputs), (0, 0, 0), lumen_mask.shape)
                for region, metrics in score_frame(prediction, reference, lumen_mask).items():
                    row = create_score_row(files.subject, metrics, region=region, **labels)
                    result["rows"].append(row)
                if files is self.cases[0] and labels["period"] == "peak":
                    wall_mask = split_wall_and_core(lumen_mask)[0]
                    errors = (prediction - reference)[:, wall_mask].norm(dim=0)
                    result[f"wall/{labels['snr']}"] = wall_mask.nonzero().float(), errors
        return result

    def _create_samples(self, files: PairFiles) -> dict[str, Any]:
        """Create the evaluation samples at peak systole and every `frame_step` frames from it.

        The keys are stored: "scan" is the low-resolution input, "truth" the reference velocity,
        and "fluid" the lumen mask.
        """
        peak_frame = next(
            sample.frame for sample in iterate_evaluation_samples(files) if sample.is_peak_systole
        )
        samples = [
            {
                "scan": {key: volume.as_tensor() for key, volume in sample.inputs.items()},
                "affine": sample.inputs["velocity"].affine,
                "truth": sample.reference,
                "fluid": sample.lumen_mask,
                "labels": {
                    "snr": sample.snr,
                    "period": "peak" if sample.is_peak_systole else "other",
                },
            }
            for sample in iterate_evaluation_samples(files)
            if (sample.frame - peak_frame) % self.settings["frame_step"] == 0
        ]
        return {"all": samples}

    @torch.inference_mode()
    def _extract_features(self, name: str, predictor: Any) -> dict[str, Tensor]:
        """Extract pooled features of training patches, before upsampling and before the heads."""
        parser = self.variants.create_parser(name)
        self.variants.inject_cohort(parser)
        dataset = parser.get_parsed_content("training_dataset")
        features: dict[str, list[Tensor]] = {}

        def store_features(layer: str, _module: Any, _inputs: Any, output: Tensor) -> None:
            pooled = functional.adaptive_avg_pool3d(output.float(), _POOLED_FEATURE_SIZE)
            features.setdefault(layer, []).append(pooled.flatten(1).cpu())

        for layer, module_name in FEATURE_MODULES.items():
            module = predictor.network.body.get_submodule(module_name)
            module.register_forward_hook(partial(store_features, layer))
        for index in range(self.settings["pca_patches"]):
            batch = parser.get_parsed_content("simulator")(default_collate([dataset[index]]))
            inputs = (batch[key].to(predictor.device) for key in LowResolutionBatch._fields)
            predictor.network.super_resolve(LowResolutionBatch(*inputs))
        return {layer: torch.cat(outputs) for layer, outputs in features.items()}

    def _plot_adversarial_losses(self, results: Results) -> list[Plot]:
        plot_history = partial(self._plot_history, results)
        without_feedback = ["vanilla_critic", "relativistic_critic", "alone"]
        critic_loss = "train/adversarial_critic"
        return [
            *plot_history("The critic's loss, with no feedback", without_feedback, critic_loss),
            *plot_history("The critic's loss", GAN_METHODS, critic_loss),
            *plot_history("The generator's adversarial loss", GAN_METHODS, "train/adversarial"),
        ]

    def _plot_history(
        self, results: Results, caption: str, names: list[str], metric: str
    ) -> list[Plot]:
        """Plot `metric` by epoch for the scored variants among `names`, if there are any."""
        curves = {}
        for name in results.filter_scored(names):
            points = {
                epoch: metrics[metric]
                for epoch, metrics in enumerate(self.variants.read_history(name), start=1)
                if metric in metrics
            }
            curves[self.variants.get_title(name)] = list(points), list(points.values())
        return [plot_curves(caption, "Epoch", curves)] if curves else []


def _upsample_trilinear(inputs: dict[str, MetaTensor]) -> Tensor:
    return upsample_linear(inputs["velocity"].as_tensor())


def _run_predictor(predictor: Any, inputs: dict[str, MetaTensor]) -> Tensor:
    velocity: Tensor = predictor.predict(inputs).volumes["velocity"].as_tensor()
    return velocity


def _create_columns(**labels: str) -> list[Column]:
    return [
        Column("MRE, %", "mre", 100, **labels),
        Column("MAE, cm/s", "mae_m_s", 100, **labels),
        Column("vNRMSE, %", "vnrmse", 100, **labels),
        Column("Direction, %", "direction_error", 100, **labels),
        Column("Slope of u", "slope_u", 1, **labels),
        Column("R² of u", "r2_u", 1, **labels),
    ]


def _plot_wall_errors(results: Results, snr: str) -> list[Plot]:
    """Plot the first case's wall errors at peak systole, on a common colour scale."""
    error_maps = {
        name: error_map
        for name in results.filter_scored(["flownet", "alone", "wgan"])
        if (error_map := results.by_method[name].get(f"wall/{snr}"))
    }
    if not error_maps:
        return []
    max_error = max(
        float(np.quantile(errors, _COLOUR_SCALE_QUANTILE)) for _, errors in error_maps.values()
    )
    plots = []
    for name, (coordinates, errors) in error_maps.items():
        axis_order = np.argsort(-np.ptp(coordinates.numpy(), axis=0))  # by decreasing extent
        points = coordinates.numpy()[:, axis_order]
        caption = f"{results.titles[name]}, m/s"
        plot, axes = plot_point_cloud(caption, points, errors.numpy(), max_error)
        axes.set(aspect="equal", xticks=[], yticks=[])
        plots.append(plot)
    return plots


def _plot_principal_components(results: Results, layer: str) -> list[Plot]:
    """Plot the networks' features on the first two principal components of all of them.

    The networks start from the same first stage, so their channels correspond.
    """
    names = results.filter_scored(SECOND_STAGE_METHODS)
    if not names:
        return []
    features = torch.stack([results.by_method[name][layer] for name in names])
    features = features - features.mean((0, 1))
    components = torch.linalg.svd(features.flatten(0, 1), full_matrices=False).Vh[:2]
    points = {
        results.titles[name]: tuple((components @ network_features.T).numpy())
        for name, network_features in zip(names, features, strict=True)
    }
    return [plot_curves(f"The {layer} features' principal components", "", points, ".")]
