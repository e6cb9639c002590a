"""Migration of the plans and `study.json` files of format 1, whose overlays use earlier names.

Current names are left unchanged, so a plan needs no version.
"""

import re
from collections.abc import Mapping
from typing import Any

VARIANT_KEY_PREFIX = "variant "  # in `study.json`, followed by the variant's name
_KEY_SEPARATOR = re.compile("::|#")
_PACKAGE_PREFIX = "relumen."

# Constructor keywords: a pattern of the full config key, and the new name of its last segment.
_RENAMED_KEYS = {
    r"stages::\d+::gate": "stopping_criterion",
    r"stages::\d+::gate::figure": "metric",
    r"stages::\d+::decay_share": "decay_fraction",
    r"(adversary|adversaries::\w+)::rule": "adversarial_loss",
    r"(adversary|adversaries::\w+)::view": "critic_input",
    r"train::trainer::terms": "losses",
    r"train::trainer::handlers::\d+::draw": "plot_samples",
    r"inferer::fewest_planes": "min_slab_planes",
    r"critic_def::side": "patch_size",
    r"noise::varying_share": "varying_probability",
    r"noise::correlated_share": "correlated_probability",
    r"(training|validation)_dataset::phantoms": "phantom_count",
    r"(training|validation)_dataset::scan": "acquisition",
    r"(training|validation)_dataset::min_fluid": "min_lumen_fraction",
    r"(training|validation)_dataset::stored_share": "stored_scan_probability",
    r"((training|validation)_dataset::)?crowded_share": "neighbour_probability",
    r"mr_samples::angiogram_share": "angiogram_probability",
    r"mr_samples::blur_share": "blur_probability",
    r"mr_samples::fine_share": "fine_probability",
    r"(mr|pet)_samples::image_share": "image_probability",
    r"pet_samples::guided_share": "guidance_probability",
}
# Settings that now belong to another component. If two have one destination, the last applies.
_MOVED_KEYS = {
    "cohort::register": "cohort::load_case::register",
    "empty_share": "simulator::empty_probability",
    "mr_samples::tissue_snr": "mr_simulator::tissue_snr",
    "training_dataset::resampled_share": "training_dataset::geometry::resampled_probability",
    "validation_dataset::magnitude_share": "simulator::magnitude_probability",
    "training_dataset::magnitude_share": "simulator::magnitude_probability",
}
# The values of `_target_`, without the package prefix.
_RENAMED_TARGETS = {
    "flair.blocks.EvenBlocks": "flair.training.GridPatchDataset",
    "flair.degradation.NoiseSimulation": "flair.simulation.NoiseSimulator",
    "flair.model.NoiseScaledDenoiser": "flair.models.NoiseScaledDenoiser",
    "flair.model.StandardisedMUNet": "flair.models.StandardisedMUNet",
    "flair.model.TrainingModel": "flair.models.TrainingModel",
    "flair.objective.PerceptualError": "flair.training.PerceptualLoss",
    "flair.objective.detail_error": "flair.training.compute_detail_loss",
    "flair.objective.lesion_contrast_error": "flair.training.compute_lesion_loss",
    "flair.objective.log_mse_ratio": "flair.training.compute_log_mse_ratio",
    "flair.objective.masked_mse": "flair.training.compute_masked_mse",
    "flair.objective.mse_ratio": "flair.training.compute_mse_ratio",
    "flair.objective.noise_error": "flair.training.compute_noise_map_loss",
    "flair.objective.texture_error": "flair.training.compute_texture_loss",
    "flair.patches.RandomPatches": "flair.training.RandomPatchDataset",
    "flair.pictures.draw_samples": "flair.training.plot_samples",
    "flair.predictor.FlairPredictor": "flair.inference.FlairPredictor",
    "flair.slices.ThreePlaneSlices": "flair.training.ThreePlaneSlices",
    "flair.slices.whole_blocks": "flair.training.get_whole_blocks",
    "flow.model.FlowNetGenerator": "flow.models.FlowNetGenerator",
    "flow.model.LumenGenerator": "flow.models.LumenGenerator",
    "flow.model.PaperGenerator": "flow.models.PaperGenerator",
    "flow.model.TrainingModel": "flow.models.TrainingModel",
    "flow.objective.FluidView": "flow.training.LumenCriticInput",
    "flow.objective.flow_error": "flow.training.compute_flow_loss",
    "flow.objective.log_region_error": "flow.training.compute_log_region_loss",
    "flow.objective.lumen_dice": "flow.training.compute_lumen_dice",
    "flow.objective.lumen_error": "flow.training.compute_lumen_loss",
    "flow.objective.mean_relative_error": "flow.training.compute_mean_relative_error",
    "flow.objective.three_region_mse": "flow.training.compute_three_region_mse",
    "flow.patches.FlowPatches": "flow.training.FlowPatchDataset",
    "flow.pictures.draw_samples": "flow.training.plot_samples",
    "flow.predictor.FlowPredictor": "flow.inference.FlowPredictor",
    "flow.shear_loss.shear_error": "flow.training.compute_shear_loss",
    "flow.simulation.PaperScan": "flow.simulation.PaperAcquisitionSimulator",
    "flow.units.Convention": "flow.data.VelocityConvention",
    "io.mlflow_run.MlflowRun": "tracking.MlflowRun",
    "losses.adversarial.CrossEntropyRule": "losses.CrossEntropyAdversarialLoss",
    "losses.adversarial.RelativisticRule": "losses.adversarial.RelativisticAdversarialLoss",
    "losses.adversarial.VanillaRule": "losses.adversarial.VanillaAdversarialLoss",
    "losses.adversarial.WassersteinRule": "losses.WassersteinLoss",
    "losses.adversarial.rule_named": "losses.create_adversarial_loss",
    "mrpet.learning.critics.CriticLayers": "mrpet.training.CriticLayers",
    "mrpet.learning.critics.PathCritic": "mrpet.training.PathCritic",
    "mrpet.learning.critics.VesselView": "mrpet.training.VesselCriticInput",
    "mrpet.learning.critics.global_view": "mrpet.training.create_global_critic_input",
    "mrpet.learning.dataset.Samples": "mrpet.training.MrPetDataset",
    "mrpet.learning.dataset.epochs_if_any": "mrpet.training.get_stage_epochs",
    "mrpet.learning.joint_samples.JointSamples": "mrpet.training.JointPatchSampler",
    "mrpet.learning.mr_samples.MrSamples": "mrpet.training.MrPatchSampler",
    "mrpet.learning.objective.VggError": "mrpet.training.VggLoss",
    "mrpet.learning.objective.absolute_error": "mrpet.training.compute_l1_loss",
    "mrpet.learning.objective.log_error": "mrpet.training.compute_log_pixel_loss",
    "mrpet.learning.objective.lowest_psnr": "mrpet.training.compute_min_psnr",
    "mrpet.learning.objective.lowest_ssim": "mrpet.training.compute_min_ssim",
    "mrpet.learning.objective.topology_error": "mrpet.training.compute_topology_loss",
    "mrpet.learning.pet_samples.PetSamples": "mrpet.training.SinogramPatchSampler",
    "mrpet.learning.pictures.draw_samples": "mrpet.training.plot_samples",
    "mrpet.learning.sampling.LearnedSampling": "mrpet.training.LearnedSampling",
    "mrpet.learning.task_objective.task_error": "mrpet.training.compute_task_loss",
    "mrpet.learning.task_samples.TaskSamples": "mrpet.training.TaskSampler",
    "mrpet.learning.training_model.TrainingModel": "mrpet.training.TrainingModel",
    "mrpet.model.compact.CompactNetwork": "mrpet.models.CompactNetwork",
    "mrpet.model.compact.PetPart": "mrpet.models.PetPart",
    "mrpet.model.image_network.ImageNetwork": "mrpet.models.ImageNetwork",
    "mrpet.model.paper.PaperNetwork": "mrpet.models.PaperNetwork",
    "mrpet.predictor.MrPetPredictor": "mrpet.inference.MrPetPredictor",
    "mrpet.protocol.Protocol": "mrpet.simulation.Protocol",
    "mrpet.settings.Settings": "mrpet.ReconstructionSettings",
    "mrpet.slabs.SlabInferer": "mrpet.reconstruction.SlabInferer",
    "networks.precision.default_device": "runtime.get_default_device",
    "training.checkpoints.Checkpoints": "training.CheckpointHandler",
    "training.optimizers.other_parameters": "training.get_non_kernel_parameters",
    "training.progress.Progress": "training.ProgressHandler",
    "training.tracking.Tracking": "training.TrackingHandler",
}


def migrate_overlay(overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the config overrides `overlay`, with current keys and `_target_` names."""
    moved_values: dict[str, Any] = {}
    migrated: dict[str, Any] = _migrate_value(dict(overlay), [], moved_values)
    return migrated | {
        new_key: moved_values[key] for key, new_key in _MOVED_KEYS.items() if key in moved_values
    }


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate the overrides that all variants of a study have in common."""
    migrated = migrate_overlay(settings)
    if "noise::varying_share" in settings:
        migrated.setdefault("noise::multi_coil_probability", 0.0)  # format 1 had no such noise
    return migrated


def migrate_study_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate the settings and overlays in the content of a `study.json`."""
    overlays = {
        key: migrate_overlay(overlay)
        for key, overlay in record.items()
        if key.startswith(VARIANT_KEY_PREFIX)
    }
    return {**record, **overlays, "settings": migrate_settings(record["settings"])}


def _migrate_value(value: Any, path: list[str], moved_values: dict[str, Any]) -> Any:
    """Migrate the `value` at the config key `path`, and extract `_MOVED_KEYS` to `moved_values`."""
    if isinstance(value, list):
        return [
            _migrate_value(item, [*path, str(index)], moved_values)
            for index, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return _migrate_target(value) if path[-1] == "_target_" else value
    migrated = {}
    for key, item in value.items():
        item_path = [*path, *_KEY_SEPARATOR.split(str(key))]
        migrated_item = _migrate_value(item, item_path, moved_values)
        if (full_key := "::".join(item_path)) in _MOVED_KEYS:
            moved_values[full_key] = migrated_item
        else:
            lengths = range(len(path) + 1, len(item_path) + 1)
            migrated["::".join(_migrate_segment(item_path[:n]) for n in lengths)] = migrated_item
    return migrated


def _migrate_segment(path: list[str]) -> str:
    """Return the current name of the last segment of the config key `path`."""
    full_key = "::".join(path)
    names = (name for pattern, name in _RENAMED_KEYS.items() if re.fullmatch(pattern, full_key))
    return next(names, path[-1])


def _migrate_target(target: Any) -> Any:
    new_name = _RENAMED_TARGETS.get(str(target).removeprefix(_PACKAGE_PREFIX))
    return _PACKAGE_PREFIX + new_name if new_name else target
