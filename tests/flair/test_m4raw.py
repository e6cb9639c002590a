import csv
import json
import shutil

import h5py
import nibabel
import numpy as np
import pytest
from open_datasets import render_head, write_m4raw_file

from relumen.cli.entry_point import main
from relumen.flair.data.discovery import find_scans
from relumen.training.split import split_directory

TRAIN = "M4RawV1.5_multicoil_train/multicoil_train"
VALIDATION = "M4RawV1.5_multicoil_val/multicoil_val"
TEST = "M4Raw_multicoil_test/multicoil_test"


def write_repetitions(directory, subject, motions=({}, {}), contrast="FLAIR"):
    rng = np.random.default_rng(subject)
    return [
        write_m4raw_file(directory / f"{subject}_{contrast}{n:02d}.h5", render_head(**motion), rng)
        for n, motion in enumerate(motions, start=1)
    ]


def prepare(source, output_directory, *options):
    return main(["datasets", "m4raw", str(source), "-o", str(output_directory), *options])


def list_cases(output_directory):
    paths = output_directory.rglob("source.json")
    return sorted(path.parent.relative_to(output_directory).as_posix() for path in paths)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    directory = tmp_path_factory.mktemp("m4raw")
    write_repetitions(directory / TRAIN, 2022061000)
    write_repetitions(directory / VALIDATION, 2022061002)
    write_repetitions(directory / TEST, 2023053003, [{}] * 4)
    write_repetitions(directory / "M4RawV1.5_motion/motion/inter-scan_motion", 2022061404)
    for subject in (2022061002, 2022061404, 2022061406):
        write_repetitions(directory / "M4RawV1.5_gre_data/gre_data", subject, contrast="GRE")
    return directory


def test_published_splits_are_kept_and_motion_subjects_skipped(download, tmp_path):
    assert prepare(download, tmp_path, "--contrasts", "flair", "GRE") == 0
    assert list_cases(tmp_path) == [
        "test/2023053003/FLAIR",
        "train/2022061000/FLAIR",
        "validation/2022061002/FLAIR",
        "validation/2022061002/GRE",
    ]
    training, validation = split_directory(find_scans, tmp_path, 0.2, 0)
    assert [scan.name for scan in training] == ["2022061000_FLAIR"]
    assert [scan.subject for scan in validation] == ["2022061002"] * 2
    assert all(scan.fast for scan in (*training, *validation))


def test_split_is_read_from_the_name_of_the_source_directory(download, tmp_path):
    assert prepare(download / TRAIN, tmp_path) == 0
    assert list_cases(tmp_path) == ["train/2022061000/FLAIR"]


def test_reference_is_aligned_and_its_noise_is_independent(tmp_path):
    motions = [{}, {"shift_mm": (3, -4, 0)}, {"angle_deg": 3}, {"shift_mm": (0, 0, 3)}]
    images = write_repetitions(tmp_path / "sample", 2022061003, motions)
    shutil.copy(
        tmp_path / "sample/2022061003_FLAIR02.h5", tmp_path / "sample/2022061003_FLAIR00.h5"
    )
    assert prepare(tmp_path / "sample", tmp_path / "out") == 0
    directory = tmp_path / "out/train/2022061003/FLAIR"
    fast, standard = (nibabel.load(directory / f"{name}.nii.gz") for name in ("fast", "standard"))
    assert fast.header.get_zooms() == standard.header.get_zooms() == (5, 5, 6)
    assert fast.header["qform_code"] == fast.header["sform_code"] == 0
    np.testing.assert_allclose(fast.get_fdata().T, images[0], atol=1e-3)

    head = render_head()
    mask = head > 40
    expected = np.sqrt(head[mask] ** 2 + 7 * 5**2)  # the mean magnitude of four noisy coils
    fast_error, standard_error = (v.get_fdata().T[mask] - expected for v in (fast, standard))
    assert abs(np.corrcoef(fast_error, standard_error)[0, 1]) < 0.06
    assert standard_error.std() < 5 / np.sqrt(2)
    assert (np.mean(images[1:3], 0)[mask] - expected).std() > 5

    measurements = json.loads((directory / "source.json").read_text())["measurements"]
    shifted, _, lifted = measurements["motion"].values()
    assert measurements["reference_repetitions"] == 2
    assert shifted["in_plane_mm"] == pytest.approx(5, abs=0.2)
    assert lifted["through_plane_mm"] == pytest.approx(3, abs=0.2)
    assert not lifted["in_reference"]


def replace_kspace(path, kspace):
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "truncated"),
        (lambda path: path.unlink(), "no other repetition"),
        (lambda path: shutil.copy(path.with_name("1_FLAIR01.h5"), path), "same repetition"),
        (lambda path: replace_kspace(path, np.zeros((8, 4, 48, 48), "c8")), "is empty"),
        (lambda path: replace_kspace(path, np.ones((8, 48, 48))), "must be complex"),
        (
            lambda path: write_m4raw_file(path, 0 * render_head(), np.random.default_rng(0)),
            "not a repetition",
        ),
        (
            lambda path: write_m4raw_file(
                path, render_head(shift_mm=(0, 0, 4)), np.random.default_rng(0)
            ),
            "across slices",
        ),
    ],
)
def test_bad_file_fails_only_its_case(tmp_path, capsys, damage, message):
    for subject in (1, 2):
        write_repetitions(tmp_path / "in", subject)
    damage(tmp_path / "in/1_FLAIR02.h5")
    assert prepare(tmp_path / "in", tmp_path / "out") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert message in error.replace(str(tmp_path), "")
    assert "1_FLAIR0" in error
    assert list_cases(tmp_path / "out") == ["train/2/FLAIR"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["train"]


def test_resume_keeps_prepared_cases_and_rejects_changed_sources(download, tmp_path, capsys):
    source = shutil.copytree(download, tmp_path / "in")
    assert prepare(source, tmp_path / "out", "--splits", "test") == 0
    assert list_cases(tmp_path / "out") == ["test/2023053003/FLAIR"]
    path = tmp_path / "out/test/2023053003/FLAIR/standard.nii.gz"
    inode = path.stat().st_ino
    assert prepare(source, tmp_path / "out") == 0
    assert len(list_cases(tmp_path / "out")) == 3

    (source / TEST / "2023053003_FLAIR04.h5").unlink()
    assert prepare(source, tmp_path / "out") == 1
    assert "was not prepared from" in capsys.readouterr().err
    assert path.stat().st_ino == inode


def test_subject_is_never_written_to_two_splits(download, tmp_path, capsys):
    assert prepare(download / TRAIN, tmp_path / "out") == 0
    unsplit_copy = shutil.copytree(download / TRAIN, tmp_path / "sample")
    assert prepare(unsplit_copy, tmp_path / "out") == 1
    assert "its subject is in" in capsys.readouterr().err
    assert not (tmp_path / "out/test").exists()


def test_directory_of_archives_is_rejected(tmp_path, capsys):
    (tmp_path / "M4RawV1.5_multicoil_val.zip").touch()
    assert prepare(tmp_path, tmp_path / "out") == 1
    assert "extract M4Raw's archives" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_evaluation_scores_the_measured_noise(download, run_flair, tmp_path):
    assert prepare(download / TEST, tmp_path / "data") == 0
    run_flair("evaluate", dataset_dir=tmp_path / "data/test", output_dir=tmp_path, register=False)
    noisy, denoised = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert (noisy["case"], noisy["noise"]) == ("2023053003_FLAIR", "measured")
    head = render_head()
    noise_variance = (5 / head[head > 50].mean()) ** 2
    assert float(noisy["mse"]) == pytest.approx(noise_variance * (1 + 1 / 3), rel=0.15)
    assert denoised["image"] == "denoised"
    assert np.isfinite(float(denoised["mse"]))
