"""Weights, checkpoints and studies that the released commit writes, read by this one."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

import relumen
from benchmarks.quality.geometric_phantoms import PhantomGrid, add_correlated_noise
from relumen.io.nifti import read_nifti_frames
from relumen.io.weights import read_tensors, write_tensors
from relumen.studies.command import STUDIES
from relumen.studies.variants import Options

RELEASED_COMMIT = "4cdc05c"
WRITE_FILES = """
import sys, relumen
from monai.bundle import run
from relumen.io.nifti import read_nifti_frames
from pathlib import Path
frames = read_nifti_frames(Path("pet.nii"))
result = relumen.load("mrpet_vascular", amp=False).predict({"pet": frames}).volumes["pet"]
relumen.io.weights.write_tensors({"pet": result.as_tensor()}, Path("result.pt"))
root = "bundles/mrpet_vascular"
run(
    config_file=[f"{root}/configs/train.yaml", f"{root}/configs/smoke.yaml"],
    bundle_root=root, dataset_dir=sys.argv[1], output_dir="run", parts=["mr", "pet"],
    **{"train::trainer::max_epochs": 1},
)
root = "bundles/4dflow_wgan"
run(
    config_file=[f"{root}/configs/train.yaml", f"{root}/configs/smoke.yaml"],
    bundle_root=root, dataset_dir=sys.argv[2], output_dir="flow_run",
    **{"train::trainer::max_epochs": 1},
)
root = "bundles/hdngan_flair"
run(
    config_file=[f"{root}/configs/train.yaml", f"{root}/configs/smoke.yaml"],
    bundle_root=root, dataset_dir=sys.argv[3], output_dir="flair_run",
    **{"train::trainer::max_epochs": 2},
)
image = relumen.io.weights.read_tensors(Path("flair.pt"))["image"]
result = relumen.load("hdngan_flair", amp=False)(image)
relumen.io.weights.write_tensors({"flair": result.as_tensor()}, Path("flair_result.pt"))
velocity = relumen.io.weights.read_tensors(Path("velocity.pt"))["velocity"]
result = relumen.load("4dflow_wgan", amp=False).network(velocity)
relumen.io.weights.write_tensors({"flow": result.detach()}, Path("flow_result.pt"))
from write_released_studies import write_studies
write_studies({"mrpet": sys.argv[1], "flow": "flow_data", "flair": sys.argv[3]})
"""


@pytest.fixture(scope="module")
def released(
    tmp_path_factory,
    stroke_cohort,
    flow_pair_directory,
    systole_sample,
    clean_scan_directory,
    noisy_flair_phantom,
):
    """The released tree, with results and half-finished runs that it has written."""
    directory = tmp_path_factory.mktemp("released")
    command = ["git", "archive", RELEASED_COMMIT, "common", "bundles", "scripts", "studies"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {RELEASED_COMMIT}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=directory, check=True)
    body = PhantomGrid((70, 70, 30), 2.5).make_sphere((0, 0), 50)
    frames = add_correlated_noise(np.stack([body, 2 * body]), 0.3, seed=0)
    nibabel.save(nibabel.Nifti1Image(np.moveaxis(frames, 0, -1), np.eye(4)), directory / "pet.nii")
    velocity = systole_sample.inputs["velocity"].as_tensor()[None]
    write_tensors({"velocity": velocity}, directory / "velocity.pt")
    write_tensors({"image": noisy_flair_phantom}, directory / "flair.pt")
    shutil.copytree(flow_pair_directory, directory / "flow_data")
    shutil.copytree(flow_pair_directory / "alone", directory / "flow_data/third")
    shutil.copy(Path(__file__).with_name("write_released_studies.py"), directory)
    search_path = os.pathsep.join(str(directory / name) for name in ("common", "scripts"))
    environment = os.environ | {"PYTHONPATH": search_path}
    command = [
        sys.executable,
        "-c",
        WRITE_FILES,
        stroke_cohort,
        flow_pair_directory,
        clean_scan_directory,
    ]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return directory


def test_version_1_weights_reproduce_released_result_with_a_warning(released):
    weights = released / "bundles/mrpet_vascular/models/model.pt"
    predictor = relumen.load("mrpet_vascular", weights=weights, amp=False)
    frames = read_nifti_frames(released / "pet.nii")
    prediction = predictor.predict({"pet": frames})
    expected = read_tensors(released / "result.pt")["pet"]
    torch.testing.assert_close(prediction.volumes["pet"].as_tensor(), expected)
    assert "pet_weights_outdated" in [warning.check for warning in prediction.warnings]


def test_version_1_checkpoint_resumes_with_all_its_layers(released, run_mrpet, stroke_cohort):
    before = read_tensors(released / "run/checkpoint.pt")
    paths = {"dataset_dir": stroke_cohort, "output_dir": released / "run"}
    run_mrpet("train", "smoke", parts=["mr", "pet"], **paths)
    after = read_tensors(released / "run/checkpoint.pt")
    assert (before["iteration"], after["iteration"]) == (2, 4)
    old_state, new_state = (checkpoint["parts"]["averaged"] for checkpoint in (before, after))
    assert old_state.keys() == new_state.keys()
    key = "network.pet.first.stem.0.weight"
    assert 0 < (new_state[key] - old_state[key]).norm() < 0.01 * old_state[key].norm()


def test_version_1_weights_are_fine_tuned_with_all_layers(
    released, run_mrpet, stroke_cohort, tmp_path
):
    weights = released / "bundles/mrpet_vascular/models/model.pt"
    paths = {"dataset_dir": stroke_cohort, "output_dir": tmp_path, "finetune_from": weights}
    run_mrpet("train", "smoke", parts="pet", adversarial_epochs=0, **paths)
    assert read_tensors(tmp_path / "models/model.pt").keys() == read_tensors(weights).keys()


def test_version_1_flow_weights_reproduce_released_result_without_a_prior(released):
    weights = released / "bundles/4dflow_wgan/models/model.pt"
    network = relumen.load("4dflow_wgan", weights=weights, amp=False).network
    result = network(read_tensors(released / "velocity.pt")["velocity"])
    expected = read_tensors(released / "flow_result.pt")["flow"]
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)


def test_version_1_flow_checkpoint_resumes_and_learns_the_prior(
    released, run_flow, flow_pair_directory
):
    path = released / "flow_run/checkpoint.pt"
    before = read_tensors(path)
    run_flow(
        "train",
        "smoke",
        dataset_dir=flow_pair_directory,
        output_dir=path.parent,
        adversarial_epochs=2,
    )
    after = read_tensors(path)
    assert (before["iteration"], after["iteration"]) == (2, 6)
    old_kernel, new_kernel = (
        checkpoint["parts"]["averaged"]["network.body.stem.0.weight"]
        for checkpoint in (before, after)
    )
    assert (new_kernel[:, :16] - old_kernel).norm() < 0.01 * old_kernel.norm()
    assert new_kernel[:, 16:].any()


def test_version_1_flair_weights_reproduce_released_result(
    released, flair_phantom, noisy_flair_phantom
):
    weights = released / "bundles/hdngan_flair/models/model.pt"
    result = relumen.load("hdngan_flair", weights=weights, amp=False)(
        noisy_flair_phantom
    ).as_tensor()
    expected = read_tensors(released / "flair_result.pt")["flair"]
    torch.testing.assert_close(
        result[flair_phantom.brain], expected[flair_phantom.brain], rtol=0, atol=1e-3
    )


def test_version_1_flair_checkpoint_resumes_with_all_its_layers(
    released, run_flair, clean_scan_directory
):
    path = released / "flair_run/checkpoint.pt"
    before = read_tensors(path)
    run_flair("train", "smoke", dataset_dir=clean_scan_directory, output_dir=path.parent)
    after = read_tensors(path)
    assert (before["iteration"], after["iteration"]) == (6, 15)
    old_state, new_state = (checkpoint["parts"]["averaged"] for checkpoint in (before, after))
    assert old_state.keys() == new_state.keys()
    old_kernel = old_state["network.body.stem.weight"]
    new_kernel = new_state["network.body.stem.weight"]
    assert 0 < (new_kernel - old_kernel).norm() < 0.01 * old_kernel.norm()


@pytest.mark.parametrize("paper", STUDIES)
def test_version_1_study_record_matches_default_and_released_plans(
    released, paper, stroke_cohort, clean_scan_directory
):
    data = {"mrpet": stroke_cohort, "flow": released / "flow_data", "flair": clean_scan_directory}
    options = Options(paper, data[paper], released / f"{paper}_study")
    path = options.output / "study.json"
    released_content = path.read_bytes()
    for plan in (None, released / f"studies/{paper}.yaml"):
        path.write_bytes(released_content)
        with pytest.raises(relumen.RelumenError, match="different value of settings"):
            STUDIES[paper](replace(options, plan=plan, full=True))._update_record()
        assert path.read_bytes() == released_content
        record = STUDIES[paper](replace(options, plan=plan))._update_record()
        assert (record["format_version"], record["migrated_from"]) == (2, 1)


def test_version_1_study_keeps_its_scores_and_resumes_with_its_plan(released, caplog):
    output = released / "tiny_study"
    score_path = output / "kept/scores/trilinear.pt"
    score_mtime = score_path.stat().st_mtime_ns
    released_scores = (output / "scores.csv").read_text().splitlines()
    variant_directory = output / "variants/flownet"
    (first_epoch,) = json.loads((variant_directory / "history.json").read_text())
    options = Options("flow", released / "flow_data", output, 10, plan=released / "tiny_plan.yaml")
    study = STUDIES["flow"](replace(options, only=["trilinear", "flownet"]))
    study.run()
    assert score_path.stat().st_mtime_ns == score_mtime
    scores = (output / "scores.csv").read_text().splitlines()
    assert scores[: len(released_scores)] == released_scores
    assert scores[-1].startswith("flownet,")
    history = study.variants.read_history("flownet")
    assert len(history) == 2 and history[0] == first_epoch
    assert "MLflow logging failed" not in caplog.text
    assert "started by an earlier release" in (output / "study.html").read_text()
