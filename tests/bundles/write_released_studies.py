"""Start each study with the released code. test_released_files.py runs this in that tree."""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import yaml
from study import STUDIES
from study_variants import Options, _Curves

TINY_SETTINGS = {"channels": 4, "validation_samples": 1, "pca_patches": 1, "amp": False}
write_epoch = _Curves._validated


def create_study(paper, data, output, plan=None, steps=None, only=()):
    options = Options(paper, Path(data), Path(output), steps, False, [], only, plan, None, None)
    return STUDIES[paper](options)


def interrupt_second_epoch(handler, trainer):
    if trainer.state.epoch == 2:
        raise RuntimeError("interrupted")
    write_epoch(handler, trainer)


def write_studies(data_by_paper):
    for paper, data in data_by_paper.items():
        create_study(paper, data, f"{paper}_study")._require_same_settings()

    plan = yaml.safe_load(Path("studies/flow.yaml").read_text(encoding="utf-8"))
    plan["small"] |= TINY_SETTINGS
    plan["variants"]["flownet"] |= {"smooth_epochs": 2, "flownet_channels": 4}
    plan_path = Path("tiny_plan.yaml")
    plan_path.write_text(yaml.safe_dump(plan))
    study = create_study("flow", data_by_paper["flow"], "tiny_study", plan_path, 10, ["trilinear"])
    study.run()
    with patch.object(_Curves, "_validated", interrupt_second_epoch), suppress(RuntimeError):
        study.variants.weights("flownet")
