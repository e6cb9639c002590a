"""Each study, with one step for each stage of its variants."""

import csv
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest
import torch
import yaml

from relumen import RelumenError
from relumen.io.weights import read_tensors
from relumen.studies.flair import FlairStudy
from relumen.studies.flow import FlowStudy
from relumen.studies.mrpet import MrPetStudy
from relumen.studies.tables import Column, Results, create_score_row
from relumen.studies.variants import Options

PLAN_DIRECTORY = Path(__file__).parents[2] / "common/relumen/studies/plans"


def create_options(paper, data, directory, only, test=(), **small_settings):
    """Create the options of a study with one step per stage, from the paper's plan."""
    text = (PLAN_DIRECTORY / f"{paper}.yaml").read_text()
    plan = yaml.safe_load(re.sub(r"epochs: [1-9]\d*", "epochs: 1", text))
    plan["small"] |= {"validation_samples": 1, "amp": False, **small_settings}
    plan_path = directory / "plan.yaml"
    plan_path.write_text(yaml.safe_dump(plan, sort_keys=False))
    output = directory / "out"
    return Options(
        paper, data, output, steps=10, test=list(test), only=only.split(), plan=plan_path
    )


def read_scores(options):
    with (options.output / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["method"] for row in rows} == set(options.only)
    return rows


def read_headings(options):
    return re.findall("<h2>(.*?)</h2>", (options.output / "study.html").read_text())


def test_flow_study_nests_runs_resumes_and_holds_out_test_subject(flow_pair_directory, tmp_path):
    data = shutil.copytree(flow_pair_directory, tmp_path / "data")
    shutil.copytree(data / "alone", data / "third")
    options = create_options(
        "flow", data, tmp_path, "first alone", ["third"], channels=4, pca_patches=3
    )
    FlowStudy(options).run()
    first = options.output / "variants/first/checkpoint.pt"
    checkpoint_mtime = first.stat().st_mtime_ns
    options = replace(options, only=[*options.only, "flownet", "wgan", "wgan_0.5", "trilinear"])
    study = FlowStudy(options)
    study.run()
    assert first.stat().st_mtime_ns == checkpoint_mtime
    assert {row["subject"] for row in read_scores(options)} == {"third"}
    cohort = study.variants.create_parser("first").get_parsed_content("cohort")
    assert {flow.subject for flow in cohort.training + cohort.validation} == {"alone", "paired"}
    alone, adversarial = (
        read_tensors(study.variants.ensure_weights(name)) for name in ("alone", "wgan")
    )
    assert not torch.equal(alone["body.stem.0.weight"], adversarial["body.stem.0.weight"])
    history = study.variants.read_history("alone")
    assert ["train/adversarial_critic" in metrics for metrics in history] == [False, True]
    expected_headings = {"Weight interpolation", "Wall error at low SNR", "Features"}
    assert expected_headings <= set(read_headings(options))

    client = mlflow.MlflowClient(f"sqlite:///{options.output}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("4dflow_wgan").experiment_id])
    (parent,) = (run for run in runs if run.info.run_name == "study")
    nested = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.info.run_name for run in nested) == sorted(options.only)
    with pytest.raises(RelumenError, match="different value of steps"):
        FlowStudy(replace(options, steps=20)).run()


def test_flair_study_scores_each_kind_of_variant(clean_scan_directory, tmp_path):
    only = "input munet munet_2d gan_3d lambda_inf weights_0.5 images_0.5 hdngan_40"
    options = create_options(
        "flair", clean_scan_directory, tmp_path, only, patch_size=20, slab_planes=12
    )
    FlairStudy(options).run()
    inputs = [float(row["mse"]) for row in read_scores(options) if row["method"] == "input"]
    assert inputs == pytest.approx([0.07**2, 0.07**2 + 0.15**2, 0.07**2 + 0.4**2], rel=0.2)
    assert {"Blending MU-Net into λ = ∞", "With 40% more noise"} <= set(read_headings(options))
    assert len(list(options.output.glob("images/*/*.nii.gz"))) == 5


def test_mrpet_study_scores_each_kind_of_variant(stroke_cohort, tmp_path):
    for split in ("train/train000", "validation/validation000", "test/test000"):
        shutil.copytree(stroke_cohort / split, tmp_path / "data" / split)
    shapes = {"mr_shape": [8, 24, 24], "pet_shape": [17, 17, 9], "vessel_patch": 16}
    options = create_options(
        "mrpet", tmp_path / "data", tmp_path, "wgan learned", slab_planes=12, **shapes
    )
    MrPetStudy(options).run()
    rows = read_scores(options)
    assert [row["scan"] for row in rows if row["method"] == "learned"] == ["R8", "0.0625", "0.125"]
    psnrs = [float(row["psnr"]) for row in rows if row["method"] == "wgan" and row["psnr"]]
    assert psnrs[0] > psnrs[-1] > 15
    assert {"Sampling", "Bland-Altman plots of PET at 6.25%"} <= set(read_headings(options))


def test_table_averages_scans_per_subject_before_testing():
    def create_result(*values):
        return {
            "rows": [
                create_score_row(subject, {"x": value})
                for subject, value in zip("aabc", values, strict=True)
            ]
        }

    results = Results(
        {"p": create_result(0, 2, 2, 3), "q": create_result(0, 0, 0, 0)}, {"p": "P", "q": "Q"}
    )
    (panel,) = results.create_table("", ["p", "q"], [Column("X", "x")], "q")
    assert panel.cells == [["", "X"], ["P", "2.000 ± 1.000"], ["Q", "0.000 ± 0.000"]]
    t = 2 * math.sqrt(3)  # with two degrees of freedom, the distribution has a closed form
    assert [test["p"] for test in results.tests] == pytest.approx([1 - t / math.sqrt(2 + t**2)])
