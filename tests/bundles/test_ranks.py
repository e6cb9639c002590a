"""Two CPU ranks under torchrun."""

import csv
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

from relumen import RelumenError


@pytest.fixture(scope="module")
def output_root(tmp_path_factory, clean_scan_directory, flow_pair_directory, stroke_cohort):
    output_root = tmp_path_factory.mktemp("ranks")
    scans = tmp_path_factory.mktemp("scans")
    for name in "bcd":
        shutil.copy(clean_scan_directory / "s0/flair.nii.gz", scans / f"{name}.nii.gz")
    (scans / "a.nii.gz").write_text("damaged")
    data = {
        "hdngan_flair": clean_scan_directory,
        "4dflow_wgan": flow_pair_directory,
        "mrpet_vascular": stroke_cohort,
    }
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    launch += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    arguments = [output_root, json.dumps(data | {"scans": scans}, default=str)]
    script = Path(__file__).with_name("on_ranks.py")
    process = subprocess.run(
        [*launch, script, *arguments], capture_output=True, text=True, timeout=500
    )
    assert process.returncode == 0, process.stderr[-6000:]
    return output_root


@pytest.fixture(scope="module")
def rank_logs(output_root):
    return [torch.load(output_root / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("run", ["uninterrupted", "mrpet", "flair"])
def test_weights_stay_equal_through_critics_and_stages(rank_logs, run):
    first, second = (log[run] for log in rank_logs)
    assert len({stage for stage, _, _ in first}) >= 2
    for (_, losses, weights), (_, other_losses, other_weights) in zip(first, second, strict=True):
        assert losses["loss"] != other_losses["loss"]  # the ranks have different batches
        assert all(map(torch.equal, weights, other_weights))
    assert not any(map(torch.equal, first[0][2], first[-1][2]))


def test_resumed_run_matches_uninterrupted_run(output_root, rank_logs):
    assert len(rank_logs[0]["resumed"]) == len(rank_logs[0]["uninterrupted"]) == 4
    uninterrupted, resumed = (
        output_root / run / "models/last.pt" for run in ("uninterrupted", "resumed")
    )
    assert uninterrupted.read_bytes() == resumed.read_bytes()


@pytest.mark.parametrize("run", ["uninterrupted", "scores"])
def test_mlflow_has_one_run(output_root, run):
    with closing(sqlite3.connect(output_root / run / "mlflow.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("FINISHED",)]


def test_each_case_runs_once_and_a_failure_does_not_affect_the_others(output_root, rank_logs):
    assert [log["cases"] for log in rank_logs] == [["a", "c"], ["b", "d"]]
    assert sorted(path.name for path in (output_root / "out").glob("*/")) == ["a", "b", "c", "d"]
    assert [path.name for path in (output_root / "out/a").iterdir()] == ["a.json"]
    assert all("1 of 4 cases failed" in log["error"] for log in rank_logs)


def test_scores_of_all_ranks_are_in_one_table(output_root):
    with (output_root / "scores/metrics.csv").open() as file:
        cases = [row["case"] for row in csv.DictReader(file) if row["image"] == "denoised"]
    assert len(cases) == len(set(cases)) == 3


def test_training_without_the_overlay_is_rejected(
    run_flair, clean_scan_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("relumen.training.trainer.get_world_size", lambda: 2)
    with pytest.raises(RuntimeError) as error:
        run_flair(
            "train", "smoke", dataset_dir=clean_scan_directory, output_dir=tmp_path, device="cpu"
        )
    assert isinstance(error.value.__cause__, RelumenError)
    assert "multi_gpu_train.yaml" in str(error.value.__cause__)
