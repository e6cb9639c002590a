import csv
import json
import re
import socket
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

import relumen
from relumen.errors import find_cause
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.simulation.phantom import generate_phantom
from relumen.io.nifti import read_nifti, write_nifti
from relumen.io.weights import read_tensors
from relumen.training.trainer import StagedTrainer


def search_mlflow_runs(database):
    client = mlflow.MlflowClient(f"sqlite:///{database}")
    return client, client.search_runs([client.get_experiment_by_name("hdngan_flair").experiment_id])


@pytest.fixture(scope="module")
def pair_directory(tmp_path_factory):
    """Pairs whose standard scan is shifted by 2 mm and has a different gain."""
    directory = tmp_path_factory.mktemp("pairs")
    for name in ("a", "b"):
        scan = generate_phantom((40, 44, 40), seed=ord(name))
        write_nifti(
            directory / name / "fast.nii.gz",
            scan.to_meta_tensor(100 * add_seeded_noise(scan, name, 0.1)),
        )
        write_nifti(
            directory / name / "standard.nii.gz",
            scan.to_meta_tensor(250 * scan.reference.roll(2, 1)),
        )
    return directory


def test_training_writes_usable_weights_and_one_complete_mlflow_run(
    run_flair, clean_scan_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    run_flair(
        "train", "smoke", dataset_dir=clean_scan_directory, output_dir=tmp_path, learning_rate=0.003
    )
    predictor = relumen.load("hdngan_flair", weights=tmp_path / "models/model.pt")
    assert predictor(np.random.default_rng(0).normal(100, 5, (20, 20, 20))).std() < 4

    _, (run,) = search_mlflow_runs(tmp_path / "mlflow.db")
    assert run.info.status == "FINISHED"
    loss_names = [
        "content",
        "noise",
        "detail",
        "lesion",
        "texture",
        "adversarial",
        "adversarial_critic",
    ]
    expected_keys = {f"train/{name}" for name in loss_names} | {"validation/mse_ratio"}
    assert expected_keys <= run.data.metrics.keys()
    assert run.data.params["learning_rate"] == "0.003"
    artifacts = Path(run.info.artifact_uri.removeprefix("file://"))
    assert json.loads((artifacts / "config.json").read_text())["optimizers"][0]["lr"] == 0.003
    assert len(list(artifacts.glob("samples/*.png"))) == 5
    assert (artifacts / "models/smooth.pt").read_bytes() == (
        tmp_path / "models/smooth.pt"
    ).read_bytes()


def test_crashed_run_is_marked_failed_and_resumes_exactly(
    run_flair, clean_scan_directory, tmp_path, monkeypatch
):
    settings = {
        "dataset_dir": clean_scan_directory,
        "tracking_uri": f"sqlite:///{tmp_path}/shared.db",
        "device": "cpu",
    }
    run_flair("train", "smoke", output_dir=tmp_path / "uninterrupted", **settings)
    validate = StagedTrainer.validate

    def crash_in_epoch_5(trainer):
        if trainer.state.epoch == 5:
            raise ZeroDivisionError
        return validate(trainer)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(StagedTrainer, "validate", crash_in_epoch_5)
        run_flair("train", "smoke", output_dir=tmp_path / "resumed", **settings)
    run_flair("train", "smoke", output_dir=tmp_path / "resumed", **settings)

    expected_weights = (tmp_path / "uninterrupted/models/last.pt").read_bytes()
    assert (tmp_path / "resumed/models/last.pt").read_bytes() == expected_weights
    _, runs = search_mlflow_runs(tmp_path / "shared.db")
    assert [run.info.status for run in runs] == ["FINISHED", "FAILED", "FINISHED"]
    assert not (tmp_path / "uninterrupted/mlflow.db").exists()


def test_fine_tuning_on_pairs_starts_from_the_shipped_weights(
    run_flair, flair_bundle, pair_directory, tmp_path
):
    run_flair(
        "train", "smoke", dataset_dir=pair_directory, output_dir=tmp_path, finetune_from="smooth"
    )
    shipped, tuned = (read_tensors(root / "models/smooth.pt") for root in (flair_bundle, tmp_path))
    assert 0 < max((shipped[name] - tuned[name]).abs().max() for name in shipped) < 1e-3


def test_paper_networks_have_published_parameter_counts(flair_bundle):
    parser = ConfigParser()
    parser.read_config([flair_bundle / "configs/train.yaml", flair_bundle / "configs/paper.yaml"])
    generator, critic = (
        parser.get_parsed_content(name) for name in ("network_def", "discriminator_def")
    )
    assert sum(p.numel() for p in generator.parameters()) == 2_327_041
    assert sum(p.numel() for p in critic.parameters()) == 13_076_673
    assert critic(torch.zeros(2, 1, 64, 64)).shape == (2, 1)


def test_paper_preset_trains_and_denoises_in_input_units(run_flair, pair_directory, tmp_path):
    overrides = {
        "network_def::channels": 4,
        "discriminator_def::channels": 2,
        "discriminator_def::hidden": 4,
    }
    run_flair(
        "train",
        "paper",
        dataset_dir=pair_directory,
        output_dir=tmp_path,
        epochs=1,
        patch_size=32,
        register=False,
        **overrides,
    )
    _, runs = search_mlflow_runs(tmp_path / "mlflow.db")
    assert "train/adversarial_critic" in runs[0].data.metrics
    scan = pair_directory / "a/fast.nii.gz"
    run_flair(
        "inference",
        "paper",
        dataset_dir=scan,
        output_dir=tmp_path,
        weights=tmp_path / "models/model.pt",
        **overrides,
    )
    before = read_nifti(scan)
    after = read_nifti(tmp_path / "fast/fast_denoised.nii.gz")
    assert not torch.equal(before, after)
    assert after.mean().item() == pytest.approx(before.mean().item(), rel=0.25)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_evaluation_writes_case_metrics_and_summary(
    run_flair, clean_scan_directory, tmp_path, caplog
):
    run_flair("evaluate", dataset_dir=clean_scan_directory, output_dir=tmp_path, noise_levels=0.1)
    assert "VGG distance is skipped" in caplog.text
    rows = read_csv(tmp_path / "metrics.csv")
    inputs, results = (
        [row for row in rows if row["image"] == image] for image in ("input", "denoised")
    )
    assert [row["case"] for row in results] == ["s0_flair", "s1_flair", "s2_flair"]
    for before, after in zip(inputs, results, strict=True):
        assert float(before["mse"]) == pytest.approx(0.1**2, rel=0.1)
        assert float(after["psnr_db"]) > float(before["psnr_db"]) + 3
        assert float(after["ssim"]) > float(before["ssim"])
        assert float(after["lesion_contrast"]) == pytest.approx(1, abs=0.15)
        assert "vgg_distance" not in after

    mean = np.mean([float(row["mse"]) for row in results])
    (summary,) = [
        row
        for row in read_csv(tmp_path / "summary.csv")
        if (row["image"], row["figure"]) == ("denoised", "mse")
    ]
    client, (run,) = search_mlflow_runs(tmp_path / "mlflow.db")
    assert float(summary["mean"]) == pytest.approx(mean, rel=1e-4)
    assert run.data.metrics["mean/simulated_10/denoised/mse"] == pytest.approx(mean, rel=1e-4)
    assert len(client.get_metric_history(run.info.run_id, "cases/simulated_10/denoised/mse")) == 3


def test_pair_is_registered_and_gain_matched_before_scoring(run_flair, pair_directory, tmp_path):
    run_flair("evaluate", dataset_dir=pair_directory, output_dir=tmp_path)
    errors = [
        float(row["mse"]) for row in read_csv(tmp_path / "metrics.csv") if row["image"] == "input"
    ]
    assert errors == pytest.approx([0.1**2] * 2, rel=0.25)


def test_empty_dataset_directory_is_named_in_error(run_flair, tmp_path):
    with pytest.raises(RuntimeError) as exception_info:
        run_flair("train", "smoke", dataset_dir=tmp_path, output_dir=tmp_path / "out")
    assert str(find_cause(exception_info.value)).startswith(f"{tmp_path}: no .nii")


def test_unet_weights_load_without_the_overlay(run_flair, clean_scan_directory, tmp_path):
    paths = {"dataset_dir": clean_scan_directory, "output_dir": tmp_path}
    run_flair("train", "unet", "smoke", **paths, precleaning_weights=None, adversarial_epochs=0)
    weights = tmp_path / "models/model.pt"
    assert "body.context.upsample.weight" in read_tensors(weights)
    predictor = relumen.load("hdngan_flair", weights=weights)
    assert predictor(np.random.default_rng(0).normal(100, 5, (21, 18, 7))).std() < 4


@pytest.fixture(scope="module")
def noisy_scan_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("noisy")
    for name in ("a", "b"):
        scan = generate_phantom((40, 44, 40), seed=ord(name))
        noisy = scan.to_meta_tensor(100 * add_seeded_noise(scan, name, 0.15))
        write_nifti(directory / name / "flair.nii", noisy)
    return directory


@pytest.mark.parametrize("config", ["train", "evaluate"])
def test_noisy_reference_is_rejected(run_flair, noisy_scan_directory, tmp_path, config):
    with pytest.raises(RuntimeError) as exception_info:
        run_flair(config, dataset_dir=noisy_scan_directory, output_dir=tmp_path)
    message = str(find_cause(exception_info.value))
    assert re.match(rf"{noisy_scan_directory}/./flair.nii: too noisy.* is 0\.1[3-6]", message)
    assert "configs/self_supervised.yaml" in message and "--max_reference_noise" in message
    assert not list(tmp_path.glob("**/*.pt")) and not list(tmp_path.glob("*.csv"))


def test_self_supervised_overlay_trains_only_the_body(
    run_flair, flair_bundle, noisy_scan_directory, tmp_path, caplog
):
    caplog.set_level("INFO", "relumen")
    paths = {"dataset_dir": noisy_scan_directory, "output_dir": tmp_path}
    run_flair("train", "self_supervised", "smoke", **paths, epochs=1, samples_per_epoch=2)
    assert any(message.startswith("Before training: validation") for message in caplog.messages)
    shipped = read_tensors(flair_bundle / "models/smooth.pt")
    tuned = read_tensors(tmp_path / "models/model.pt")
    changes = {name: (shipped[name] - tuned[name]).abs().max() for name in shipped}
    assert {name.split(".")[0] for name, change in changes.items() if change > 0} == {"body"}
    assert max(changes.values()) < 1e-2
    _, (run,) = search_mlflow_runs(tmp_path / "mlflow.db")
    assert "validation/estimated_mse_ratio" in run.data.metrics
