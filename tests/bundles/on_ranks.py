"""The program of each rank in test_ranks.py. All tests use one launch, because it is slow."""

import json
import sys
from pathlib import Path

import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from relumen import RelumenError
from relumen.bundle.loader import find_bundle_root
from relumen.flair.inference.runner import FlairInferenceRunner
from relumen.runtime import distributed

output_root = Path(sys.argv[1])
data = json.loads(sys.argv[2])
rank_log = {"cases": []}


def create_workflow(name, *configs, **overrides):
    root = find_bundle_root(name)
    files = [str(root / "configs" / f"{config}.yaml") for config in configs]
    workflow = ConfigWorkflow(files, logging_file=False, bundle_root=str(root), **overrides)
    workflow.initialize()
    return workflow


def train_bundle(name, run_name, **overrides):
    paths = {"dataset_dir": data[name], "output_dir": str(output_root / run_name)}
    run = create_workflow(name, "train", "smoke", "multi_gpu_train", **paths, **overrides)
    trainer = run.trainer
    steps = rank_log.setdefault(run_name, [])

    def record_step():
        networks = [
            trainer.model,
            *(adversary.critic for adversary in trainer.adversaries.values()),
        ]
        weights = [torch.cat([p.detach().flatten() for p in n.parameters()]) for n in networks]
        steps.append((trainer.state.stage.name, trainer.state.output, weights))

    trainer.add_event_handler(Events.ITERATION_COMPLETED, record_step)
    run.run()


flow_settings = {"samples_per_epoch": 8, "batch_size": 2}
train_bundle("4dflow_wgan", "uninterrupted", **flow_settings)
train_bundle("4dflow_wgan", "resumed", **flow_settings, max_minutes=0)
train_bundle("4dflow_wgan", "resumed", **flow_settings, **{"train::trainer::max_epochs": 1})
train_bundle("4dflow_wgan", "resumed", **flow_settings)
# OSEM reconstructs the task heads' PET input much faster than the network.
osem = {"_target_": "relumen.mrpet.reconstruction.OsemPetReconstructor", "_mode_": "callable"}
train_bundle("mrpet_vascular", "mrpet", **{"samplers::task::create_pet_reconstructor": osem})
train_bundle("hdngan_flair", "flair")

process_case = FlairInferenceRunner.process


def record_and_process_case(runner, case, output_directory):
    rank_log["cases"].append(case.name)
    return process_case(runner, case, output_directory)


FlairInferenceRunner.process = record_and_process_case
try:
    create_workflow(
        "hdngan_flair", "inference", dataset_dir=data["scans"], output_dir=str(output_root / "out")
    ).run()
except RuntimeError as error:
    assert isinstance(error.__cause__, RelumenError)
    rank_log["error"] = str(error.__cause__)
paths = {"dataset_dir": data["hdngan_flair"], "output_dir": str(output_root / "scores")}
create_workflow("hdngan_flair", "evaluate", **paths, noise_levels=0.1).run()
torch.save(rank_log, output_root / f"rank{distributed.get_rank()}.pt")
