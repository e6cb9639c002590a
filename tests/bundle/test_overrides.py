"""Overrides and overlays, as `python -m monai.bundle run` passes them."""

import json
import os
import sys

import fire
import monai.bundle
import nibabel
import numpy as np
import pytest

import relumen
from relumen.bundle import monai_internals
from relumen.bundle.loader import find_bundle_root
from relumen.errors import find_cause
from relumen.runtime import allocator

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture
def run_command_line(monkeypatch, tmp_path):
    def run(name, config, options, overlay=None):
        root = find_bundle_root(name)
        config_files = [f"{root}/configs/{config}.yaml", *([str(overlay)] if overlay else [])]
        arguments = ["run", "--config_file", str(config_files), "--bundle_root", str(root)]
        monkeypatch.setattr(sys, "argv", [*arguments, "--logging_file", "False", *options.split()])
        fire.Fire(monai.bundle.run)

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return run


def write_scan(path):
    path.parent.mkdir(exist_ok=True)
    voxels = np.random.default_rng(0).normal(1, 0.1, (8, 8, 8)).astype(np.float32)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)


@pytest.mark.parametrize(
    ("name", "config", "options", "message"),
    [
        ("hdngan_flair", "inference", "--weigths smooth", "the nearest is weights"),
        (
            "hdngan_flair",
            "inference",
            "--strength 4",
            "strength: should be less than or equal to 3",
        ),
        ("hdngan_flair", "train", "--epochs 3", "the nearest is .*_epochs"),
        ("4dflow_wgan", "evaluate", "--Output_dir x", "the nearest is output_dir"),
        ("4dflow_wgan", "inference", "--inferer::hallo 4", "the nearest is halo"),
        ("4dflow_wgan", "inference", "--formats hdf5,png", "formats: should be .*, got 'png'"),
        ("mrpet_vascular", "inference", "--findings maybe", "findings: should be a valid boolean"),
        ("mrpet_vascular", "train", "--learning_rate 0,001", "should be a valid number"),
    ],
)
def test_invalid_override_stops_the_run(run_command_line, tmp_path, name, config, options, message):
    with pytest.raises(RuntimeError) as raised:
        run_command_line(name, config, options)
    with pytest.raises(relumen.RelumenError, match=message):
        raise find_cause(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ("strenght: 2", "overlay.yaml: strenght: no such setting; the nearest is strength"),
        ("inferer::hallo: 4", "overlay.yaml: hallo: .*the nearest is halo"),
        ("strength: -1", "strength: should be greater than or equal to 0, got -1"),
    ],
)
def test_invalid_overlay_stops_the_run(run_command_line, tmp_path, overlay, message):
    write_scan(tmp_path / "data/a.nii")
    (tmp_path / "overlay.yaml").write_text(overlay)
    with pytest.raises(RuntimeError) as raised:
        run_command_line("hdngan_flair", "inference", "", tmp_path / "overlay.yaml")
    with pytest.raises(relumen.RelumenError, match=message):
        raise find_cause(raised.value)
    assert not (tmp_path / "results").exists()


def test_overlay_may_add_a_key_that_it_references(run_command_line, tmp_path):
    write_scan(tmp_path / "data/a.nii")
    (tmp_path / "overlay.yaml").write_text("site_strength: 0.5\nstrength: '@site_strength'")
    run_command_line("hdngan_flair", "inference", "", tmp_path / "overlay.yaml")
    assert json.loads((tmp_path / "results/a/a.json").read_text())["settings"]["strength"] == 0.5


def test_boolean_words_and_numeric_directory_names_are_parsed(run_command_line, tmp_path):
    write_scan(tmp_path / "2024/mra.nii")
    options = "--dataset_dir 2024 --output_dir=2024.10 --findings false --amp NO --series null"
    run_command_line("mrpet_vascular", "inference", options)
    settings = json.loads((tmp_path / "2024.10/2024/2024.json").read_text())["settings"]
    assert (settings["findings"], settings["precision"]) == (False, "float32")
    assert relumen.load("mrpet_vascular", findings="False").options.findings is False


def test_library_call_leaves_the_host_process_unchanged(run_command_line, tmp_path, monkeypatch):
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda *_: pytest.fail("changed the allocator"))
    write_scan(tmp_path / "data/a.nii")
    environment = dict(os.environ)
    exception_hook = sys.excepthook
    run_command_line("hdngan_flair", "inference", "")
    assert (dict(os.environ), sys.excepthook) == (environment, exception_hook)


def test_changed_monai_internals_raise(monkeypatch):
    def create_workflow(renamed_arguments):
        return monai_internals.find_workflow_call()

    monkeypatch.setattr(monai.bundle, "create_workflow", create_workflow)
    with pytest.raises(RuntimeError, match=r"MONAI version is not supported: .* no variable _args"):
        create_workflow({})
