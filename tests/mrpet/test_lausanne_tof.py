import csv
import json
import shutil

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from open_datasets import ANNEX_KEY, render_angiogram, write_angiogram

from relumen.cli.entry_point import main
from relumen.mrpet.data.references import find_references
from relumen.mrpet.training.mr_patches import MrPatchSampler
from relumen.training.split import split_directory

SESSIONS = [
    ("sub-000", "ses-20110101"),
    ("sub-001", "ses-20101222"),
    ("sub-074", "ses-20100421"),
    ("sub-074", "ses-20101117"),
]
ANGIOGRAM = "sub-000/ses-20110101/anat/sub-000_ses-20110101_angio.nii.gz"


def prepare(source, output_directory, *options):
    return main(["datasets", "lausanne-tof", str(source), "-o", str(output_directory), *options])


@pytest.fixture
def download(tmp_path):
    root = tmp_path / "ds003949"
    for subject, session in SESSIONS:
        path = write_angiogram(root, subject, session, render_angiogram(), np.diag([-1, 1, 1, 1]))
        shutil.copy(path, path.with_name(f"{subject}_{session}_T1w.nii.gz"))
    derivatives = root / "derivatives/manual_masks"
    write_angiogram(derivatives, "sub-002", "ses-20110127", render_angiogram(), np.eye(4))
    return root


def test_sessions_of_a_subject_share_a_split_and_train_as_angiograms(download, tmp_path):
    assert prepare(download, tmp_path / "out") == 0
    training, validation = split_directory(find_references, tmp_path / "out", 0.2, 0)
    assert [case.name for case in training] == ["sub-074_ses-20100421", "sub-074_ses-20101117"]
    assert [case.subject for case in validation] == ["sub-001"]
    assert [case.subject for case in find_references(tmp_path / "out/test")] == ["sub-000"]
    assert MrPatchSampler().create_source(training[0].read()).is_high_resolution


@pytest.mark.parametrize(
    ("phase_direction", "expected_shape"), [("ROW", (64, 48, 32)), ("COL", (48, 64, 32))]
)
def test_readout_is_first_and_voxels_keep_their_positions(
    tmp_path, oblique_affine, phase_direction, expected_shape
):
    voxels = render_angiogram((49, 64, 33))
    write_angiogram(tmp_path / "in", *SESSIONS[0], voxels, oblique_affine, phase_direction)
    assert prepare(tmp_path / "in", tmp_path / "out") == 0
    image = nibabel.load(tmp_path / "out/test/sub-000/ses-20110101/reference_mra.nii.gz")
    assert image.shape == expected_shape
    indices = np.indices(image.shape).reshape(3, -1).T
    source_indices = apply_affine(np.linalg.solve(oblique_affine, image.affine), indices)
    np.testing.assert_allclose(source_indices, source_indices.round(), atol=1e-3)
    expected = voxels[*source_indices.round().astype(int).T]
    np.testing.assert_array_equal(image.get_fdata().ravel(), expected)


@pytest.mark.parametrize("is_symlink", [True, False])
def test_unfetched_annex_file_is_skipped_until_fetched(
    download, tmp_path, caplog, capsys, is_symlink
):
    path = download / ANGIOGRAM
    content_path = path.rename(tmp_path / ANNEX_KEY)
    target = f"../../../.git/annex/objects/14/vx/{ANNEX_KEY}/{ANNEX_KEY}"
    if is_symlink:
        path.symlink_to(target)
    else:
        path.write_text(f"/annex/objects/{ANNEX_KEY}\n")
    assert prepare(download, tmp_path / "out", "--splits", "test") == 1
    assert "datalad get" in capsys.readouterr().err
    assert prepare(download, tmp_path / "out") == 0
    assert "1 of 4 angiograms" in caplog.text
    assert not (tmp_path / "out/test").exists()

    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    content_path.replace(path.resolve())
    assert prepare(download, tmp_path / "out") == 0
    assert len(find_references(tmp_path / "out")) == 4


def test_truncated_file_fails_only_its_case(download, tmp_path, capsys):
    path = download / ANGIOGRAM
    path.write_bytes(path.read_bytes()[:3000])
    assert prepare(download, tmp_path / "out") == 1
    assert f"1 of 4 cases failed: {path}: truncated" in capsys.readouterr().err
    assert len(find_references(tmp_path / "out")) == 3
    assert not (tmp_path / "out/test").exists()


def test_existing_files_are_not_overwritten(download, tmp_path, capsys):
    path = tmp_path / "out/test/sub-000/ses-20110101/reference_mra.nii.gz"
    path.parent.mkdir(parents=True)
    path.write_text("the user's file")
    assert prepare(download, tmp_path / "out", "--splits", "test") == 1
    assert "was not prepared from" in capsys.readouterr().err

    path.with_name("source.json").write_text(json.dumps({"dataset": "M4Raw"}))
    assert prepare(download, tmp_path / "out") == 1
    assert "holds M4Raw" in capsys.readouterr().err
    assert path.read_text() == "the user's file"


def test_evaluation_reconstructs_whole_and_thin_angiograms(download, run_mrpet, tmp_path):
    write_angiogram(download, "sub-005", "ses-1", render_angiogram((32, 32, 40)), np.eye(4))
    assert prepare(download, tmp_path / "data", "--splits", "test") == 0
    run_mrpet("evaluate", dataset_dir=tmp_path / "data/test", output_dir=tmp_path, accelerations=2)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [row["case"] for row in rows] == ["sub-000_ses-20110101", "sub-005_ses-1"]
    assert all(float(row["psnr"]) > 30 for row in rows)
