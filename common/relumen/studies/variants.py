"""A study's variants: overlays on a bundle's configs, each trained once by its trainer."""

import copy
import json
import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import yaml
from filelock import FileLock
from ignite.engine import Events
from monai.bundle import ConfigParser

from relumen.bundle.loader import find_bundle_root
from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import write_bytes
from relumen.studies.migration import migrate_overlay, migrate_settings
from relumen.training.trainer import StagedTrainer, TrainerEvents

EPOCH_COUNT = 10  # a stage's `steps` are divided evenly into this many epochs
_GPU_WORKER_COUNT = 8
_METADATA_KEYS = ("title", "from")  # keys of an overlay that are not config overrides
logger = logging.getLogger("relumen.study")
History = list[dict[str, float]]


@dataclass(frozen=True)
class Options:
    """The arguments of `relumen study`."""

    paper: str
    data: Path
    output: Path
    steps: int | None = None
    full: bool = False
    test: list[str] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    plan: Path | None = None
    vgg_weights: Path | None = None
    tracking_uri: str | None = None


class Variants:
    """Reads a study's plan, and trains its variants on demand, without `test_subjects`."""

    def __init__(self, bundle: str, options: Options, test_subjects: list[str]) -> None:
        self.options = options
        self.test_subjects = test_subjects
        path = options.plan or Path(__file__).parent / "plans" / f"{options.paper}.yaml"
        with wrap_errors(f"{path}: is not a valid study plan"):
            plan = yaml.safe_load(path.read_bytes())
            self.overlays = {
                name: migrate_overlay(overlay) for name, overlay in plan["variants"].items()
            }
            size_settings = {} if options.full else plan["small"]
            self.settings = migrate_settings(plan["settings"] | size_settings)
            self.steps = plan["steps"] if options.steps is None else options.steps
            self.bundle_root = find_bundle_root(bundle)
            self.config_paths = [
                self.bundle_root / "configs" / f"{name}.yaml" for name in plan["configs"]
            ]
        if self.steps < EPOCH_COUNT or self.steps % EPOCH_COUNT:
            raise RelumenError(
                f"steps must be a positive multiple of {EPOCH_COUNT}, got {self.steps}"
            )
        self.parent_id: str | None = None
        self._cohort: Any = None

    def get_title(self, name: str) -> str:
        return str(self.overlays[name].get("title", name))

    def get_directory(self, name: str) -> Path:
        return self.options.output.resolve() / "variants" / name

    def ensure_weights(self, name: str) -> Path:
        """Train the variant unless it is trained already, and return the path of its weights.

        These are the last epoch's weights, which are free of model selection bias.
        """
        directory = self.get_directory(name)
        directory.mkdir(parents=True, exist_ok=True)
        completion_marker = directory / ".trained"
        with FileLock(directory / ".lock"):
            if not completion_marker.exists():
                self._train_variant(name)
                completion_marker.touch()
        return directory / "models/last.pt"

    def load_predictor(self, name: str, **overrides: Any) -> Any:
        """Load the variant's predictor, training it first if necessary."""
        parser = self.create_parser(name, weights=self.ensure_weights(name), **overrides)
        return parser.get_parsed_content("predictor")

    def read_history(self, name: str) -> History:
        """Read each epoch's mean losses and validation metrics, after those of its `from`."""
        parent_name = self.overlays[name].get("from")
        parent_history = self.read_history(parent_name) if parent_name else []
        return parent_history + _read_history(self.get_directory(name))

    def create_parser(self, name: str, **overrides: Any) -> ConfigParser:
        """Read the bundle's configs, with the plan's settings, the overlay and `overrides`."""
        parser = ConfigParser()
        parser.read_config(self.config_paths)
        overlay = {
            key: value for key, value in self.overlays[name].items() if key not in _METADATA_KEYS
        }
        use_workers = torch.cuda.is_available() and (os.cpu_count() or 1) > _GPU_WORKER_COUNT
        run_settings = {
            "bundle_root": self.bundle_root,
            "dataset_dir": self.options.data.resolve(),
            "output_dir": self.get_directory(name),
            "vgg_weights": self.options.vgg_weights,
            "tracking_uri": self.options.tracking_uri,
            "test": self.test_subjects,
            "workers": _GPU_WORKER_COUNT if use_workers else 0,
        }
        for layer in (self.settings, overlay, run_settings, overrides):
            parser.update(copy.deepcopy(layer))
        parser["samples_per_epoch"] = self.steps // EPOCH_COUNT * parser["batch_size"]
        return parser

    def inject_cohort(self, parser: ConfigParser) -> None:
        """Resolve the parser's `cohort` to a cached one, so that the scans are read only once."""
        self._cohort = self._cohort or parser.get_parsed_content("cohort")
        parser.parse()
        parser.ref_resolver.resolved_content["cohort"] = self._cohort

    def _train_variant(self, name: str) -> None:
        parent_name = self.overlays[name].get("from")
        initial_weights = parent_name and self.ensure_weights(parent_name)
        parser = self.create_parser(name, finetune_from=initial_weights)
        parser["train::trainer::handlers::0::finetune_lr_scale"] = 1.0
        parser["mlflow"] |= {"output_dir": self.options.output.resolve()}
        parser["mlflow"] |= {"name": name, "parent_id": self.parent_id}
        # It runs before the checkpoint handler, so that no checkpoint is newer than the history.
        parser["train::trainer::handlers"].insert(0, _HistoryHandler(self.get_directory(name)))
        logger.info("Training %s", self.get_title(name))
        self.inject_cohort(parser)
        torch.manual_seed(parser["seed"])
        parser.get_parsed_content("run")


class _HistoryHandler:
    """Writes each epoch's mean losses and validation metrics to `history.json`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.losses = defaultdict[str, list[float]](list)

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._handle_iteration, trainer)
        trainer.add_event_handler(TrainerEvents.VALIDATED, self._write_epoch, trainer)

    def _handle_iteration(self, trainer: StagedTrainer) -> None:
        is_last_iteration = trainer.state.iteration % trainer.state.epoch_length == 0
        if not is_last_iteration:
            self._accumulate_losses(trainer)

    def _accumulate_losses(self, trainer: StagedTrainer) -> None:
        for name, value in trainer.state.output.items():
            self.losses[f"train/{name}"].append(value)

    def _write_epoch(self, trainer: StagedTrainer) -> None:
        # In an epoch's last iteration, VALIDATED fires before `_handle_iteration` runs.
        self._accumulate_losses(trainer)
        mean_losses = {name: fmean(values) for name, values in self.losses.items()}
        history = _read_history(self.directory)[: trainer.state.epoch - 1]
        history.append(mean_losses | trainer.state.metrics)
        write_bytes(self.directory / "history.json", json.dumps(history).encode())
        self.losses.clear()


def _read_history(directory: Path) -> History:
    path = directory / "history.json"
    return json.loads(path.read_bytes()) if path.exists() else []
