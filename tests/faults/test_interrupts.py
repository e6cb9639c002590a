"""Runs that are interrupted or killed."""

import errno
import fcntl
import signal
import subprocess
import sys

import nibabel
import numpy as np
import pytest

from relumen import RelumenError
from relumen.cli import main
from relumen.errors import install_exception_hook, is_interrupt
from relumen.flair.inference.predictor import FlairPredictor
from relumen.io.atomic import stage_files, write_bytes

WRITER = """
import sys
from pathlib import Path
from relumen.io.atomic import stage_files
with stage_files(Path(sys.argv[1])) as directory:
    (directory / "result").write_text("complete")
    print(flush=True)
    sys.stdin.readline()
"""


def start_writer(directory):
    """Start a process that stages a file, and commits it when its standard input closes."""
    command = [sys.executable, "-c", WRITER, directory]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def write_scan(path):
    voxels = np.random.default_rng(0).normal(1, 0.1, (8, 8, 8)).astype(np.float32)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)


def test_killed_staging_directory_is_removed_and_a_live_one_is_kept(tmp_path):
    (tmp_path / ".partial_notes").mkdir()
    with start_writer(tmp_path) as live_process, start_writer(tmp_path) as killed_process:
        killed_process.kill()
        killed_process.wait()
        assert len(list(tmp_path.glob(".partial*/result"))) == 2
        write_bytes(tmp_path / "other", b"")
        assert len(list(tmp_path.glob(".partial*/result"))) == 1
    assert live_process.returncode == 0
    assert {path.name for path in tmp_path.iterdir()} == {".partial_notes", "other", "result"}


def test_batch_removes_staging_directories_of_other_cases(tmp_path):
    write_scan(tmp_path / "a.nii")
    with start_writer(tmp_path / "out/b") as process:
        process.kill()
    assert main(["flair", str(tmp_path / "a.nii"), "-o", str(tmp_path / "out")]) == 0
    assert not list(tmp_path.rglob(".partial*"))


def test_nothing_is_committed_after_the_lock_is_lost(tmp_path):
    with pytest.raises(RelumenError), stage_files(tmp_path) as directory:
        (directory / "result").touch()
        next(tmp_path.glob("*.lock")).unlink()
    assert not list(tmp_path.iterdir())


def test_file_system_without_locks_keeps_live_staging_directories(tmp_path, monkeypatch):
    def reject_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    with stage_files(tmp_path) as directory:
        (directory / "result").touch()
        write_bytes(tmp_path / "other", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"other", "result"}


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_interrupt_stops_the_batch_with_one_line(tmp_path, monkeypatch, capsys, is_wrapped):
    def interrupt(*_):
        try:
            signal.default_int_handler(signal.SIGINT, None)
        except KeyboardInterrupt as error:
            raise (ImportError("extension") if is_wrapped else error) from None

    for name in "ab":
        write_scan(tmp_path / f"{name}.nii")
    monkeypatch.setattr(FlairPredictor, "predict", interrupt)
    assert main(["flair", str(tmp_path), "-o", str(tmp_path / "out")]) == 130
    assert capsys.readouterr().err == "error: interrupted\n"
    assert not (tmp_path / "out").exists()


def test_cyclic_exception_chain_is_no_interrupt():
    error = RelumenError()
    error.__context__ = RuntimeError()
    error.__context__.__cause__ = error
    assert not is_interrupt(error)


def test_interrupted_bundle_run_prints_no_traceback(tmp_path, monkeypatch, capsys, run_flair):
    monkeypatch.setattr(
        FlairPredictor, "predict", lambda *_: signal.default_int_handler(signal.SIGINT, None)
    )
    write_scan(tmp_path / "a.nii")
    with pytest.raises(KeyboardInterrupt) as error:
        run_flair("inference", dataset_dir=tmp_path, output_dir=tmp_path / "out")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    install_exception_hook()
    sys.excepthook(error.type, error.value, error.tb)
    assert capsys.readouterr().err == "error: interrupted\n"
