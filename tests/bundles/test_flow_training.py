import csv

import h5py
import mlflow
import numpy as np
import pytest
import torch

import relumen
from relumen.io.weights import read_tensors


def get_single_run(output_directory):
    client = mlflow.MlflowClient(f"sqlite:///{output_directory}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("4dflow_wgan").experiment_id])
    assert run.info.status == "FINISHED"
    return run


@pytest.mark.parametrize("adversarial_loss", ["vanilla", "relativistic", "wasserstein"])
def test_both_stages_run_with_each_adversarial_loss(
    run_flow, flow_pair_directory, tmp_path, systole_sample, adversarial_loss
):
    settings = {
        "adversarial_loss": adversarial_loss,
        "finetune_from": "smooth",
        "validation": "alone",
    }
    run_flow("train", "smoke", dataset_dir=flow_pair_directory, output_dir=tmp_path, **settings)
    metrics = get_single_run(tmp_path).data.metrics
    loss_names = ["regions", "lumen", "flow", "adversarial", "adversarial_critic"]
    assert all(np.isfinite(metrics[f"train/{name}"]) for name in loss_names)
    assert 0 < metrics["validation/mre"] < 1
    smooth_weights, final_weights = (
        read_tensors(tmp_path / f"models/{name}.pt") for name in ("smooth", "model")
    )
    assert not torch.equal(smooth_weights["head.weight"], final_weights["head.weight"])
    assert relumen.load("4dflow_wgan", weights=tmp_path / "models/model.pt")(
        systole_sample.inputs["velocity"]
    ).any()


def test_paper_preset_trains_and_predicts(run_flow, flow_pair_directory, tmp_path):
    run_flow("train", "paper", "smoke", dataset_dir=flow_pair_directory, output_dir=tmp_path)
    assert {"train/l2", "train/adversarial_critic"} <= get_single_run(tmp_path).data.metrics.keys()
    with h5py.File(tmp_path / "small.h5", "w") as file:
        file["u"], file["v"], file["w"] = np.random.default_rng(0).normal(1, 0.1, (3, 1, 9, 5, 4))
        file["dx"] = 1.0
    weights = {
        "weights": tmp_path / "models/model.pt",
        "smooth_weights": tmp_path / "models/smooth.pt",
    }
    run_flow(
        "inference",
        "paper",
        dataset_dir=tmp_path / "small.h5",
        output_dir=tmp_path,
        alpha=0.5,
        **weights,
    )
    with h5py.File(tmp_path / "small/small_sr.h5") as file:
        assert file["u"].shape == (1, 18, 10, 8) and file["u"][()].any()


def test_evaluation_reports_each_metric_by_region_period_and_snr(
    run_flow, flow_pair_directory, tmp_path
):
    run_flow("evaluate", dataset_dir=flow_pair_directory, output_dir=tmp_path)
    with (tmp_path / "summary.csv").open() as file:
        rows = {tuple(row.values())[:5]: row for row in csv.DictReader(file)}
    expected_frame_counts = {
        ("all", "cycle"): "6",
        ("high", "cycle"): "4",
        ("low", "peak_systole"): "1",
    }
    metric_names = [
        "mre",
        "mae_m_s",
        "vnrmse",
        "direction_error",
        "signed_direction_error",
        "slope_u",
        "r2_w",
    ]
    for group, count in expected_frame_counts.items():
        for region in ("wall", "core"):
            assert {rows[*group, "result", region, name]["frames"] for name in metric_names} == {
                count
            }
    logged = get_single_run(tmp_path).data.metrics
    high, low, trilinear = (
        logged[f"mean/{snr}/cycle/{method}/wall/vnrmse"]
        for snr, method in (("high", "result"), ("low", "result"), ("low", "trilinear"))
    )
    assert high < low < trilinear
    assert len(list(tmp_path.glob("*/*_report.html"))) == 3
