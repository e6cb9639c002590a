"""MLflow with concurrent runs and server outages, and no network access by default."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow

from relumen.bundle.loader import find_bundle_root
from relumen.tracking.mlflow_run import MlflowRun


def test_inference_and_default_training_open_no_connection(
    tmp_path, clean_scan_directory, artery_pair, flow_pair_directory, stroke_cohort
):
    data = {
        "hdngan_flair": (clean_scan_directory / "s0/flair.nii.gz", clean_scan_directory),
        "4dflow_wgan": (artery_pair.scan_path, flow_pair_directory),
        "mrpet_vascular": (stroke_cohort / "test/test000", stroke_cohort),
    }
    runs = json.dumps(
        {str(find_bundle_root(name)): paths for name, paths in data.items()}, default=str
    )
    # MLflow disables its telemetry if it detects the environment variables of pytest or CI.
    environment = {key: os.environ[key] for key in ("PATH", "OMP_NUM_THREADS") if key in os.environ}
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("offline.py"), runs],
        env=environment | {"HOME": str(tmp_path), "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    assert len(list(tmp_path.glob("*/train/models/model.pt"))) == 3
    (attempt,) = [line for line in process.stdout.splitlines() if line.startswith("NETWORK")]
    assert "('127.0.0.1', 0," in attempt


class MlflowRequestHandler(BaseHTTPRequestHandler):
    """A minimal MLflow server, sufficient to start a run."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        info = {"run_id": "1", "status": "RUNNING", "artifact_uri": "mlflow-artifacts:/1"}
        body = json.dumps({"experiment": {"experiment_id": "1"}, "run": {"info": info}}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET  # noqa: N815


def test_server_outage_neither_fails_nor_blocks_the_run(tmp_path, caplog):
    server = HTTPServer(("127.0.0.1", 0), MlflowRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    run = MlflowRun("outage", tmp_path, f"http://127.0.0.1:{server.server_port}")
    with run.activate("train"):
        run.log_metrics({"loss": 1})
        assert "logging failed" not in caplog.text
        server.shutdown()
        server.server_close()
        for step in range(100):
            run.log_metrics({"loss": 1}, step)
    assert caplog.text.count("logging failed") == 2  # the first record, and the run's end


def test_concurrent_runs_log_to_one_new_database(tmp_path):
    uri = f"sqlite:///{tmp_path}/shared.db"
    barrier = threading.Barrier(2, timeout=60)

    def log_run(name):
        barrier.wait()
        with (run := MlflowRun("shared", tmp_path / name, uri)).activate(name):
            barrier.wait()
            for step in range(20):
                run.log_metrics({"loss": step}, step)
        return run.run_id

    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(log_run, "ab"))
    client = mlflow.MlflowClient(uri)
    assert [len(client.get_metric_history(run, "loss")) for run in runs] == [20, 20]


def test_special_characters_in_the_path_and_a_deleted_experiment_are_tracked(tmp_path):
    directory = tmp_path / "50% ?a=b #1 %41"
    (tmp_path / "note.txt").write_text("content")
    experiment_ids = []
    for index in range(3):
        with (run := MlflowRun("study", directory)).activate("train"):
            run.log_metrics({"loss": index})
            run.log_file(tmp_path / "note.txt")
        stored = run.client.get_run(run.run_id)
        assert (stored.info.status, stored.data.metrics) == ("FINISHED", {"loss": index})
        experiment_ids.append(stored.info.experiment_id)
        if index == 0:
            run.client.delete_experiment(experiment_ids[0])
    assert experiment_ids[0] != experiment_ids[1] == experiment_ids[2]
    assert run.client.get_experiment(experiment_ids[0]).lifecycle_stage == "deleted"
    assert set(tmp_path.iterdir()) == {directory, tmp_path / "note.txt"}
    assert (directory / "mlflow.db").is_file()
    assert len(list(directory.glob("mlflow_artifacts/*/artifacts/note.txt"))) == 3
