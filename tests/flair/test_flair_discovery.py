from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relumen import RelumenError
from relumen.flair.data.discovery import ScanFiles, find_scans
from relumen.training.split import split_by_subject


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def test_files_are_grouped_into_scans_and_subjects(tmp_path):
    pair = ["a/fast.nii", "a/Standard.NII.GZ", "a/mask.nii"]
    create_empty_files(
        tmp_path,
        *pair,
        "b/v1/x.nii",
        "b/v1/x_lesions.nii",
        "c_1.nii",
        "c_2.nii",
        "._c_1.nii",
        "notes.txt",
    )
    scans = find_scans(tmp_path)
    assert [(scan.name, scan.subject) for scan in scans] == [
        ("a", "a"),
        ("b_v1_x", "b"),
        ("c_1", "c"),
        ("c_2", "c"),
    ]
    assert [scans[0].fast, scans[0].reference, scans[0].mask] == [tmp_path / name for name in pair]
    assert scans[1].fast is None and scans[1].lesions == tmp_path / "b/v1/x_lesions.nii"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/x_fast.nii"], "x_fast.nii: no clean or _standard scan"),
        (["a/x.nii", "a/x.nii.gz"], "the same scan"),
        (["notes.txt"], "no .nii or .nii.gz file"),
    ],
)
def test_invalid_layout_raises_with_reason(tmp_path, names, message):
    with pytest.raises(RelumenError, match=message):
        find_scans(create_empty_files(tmp_path, *names))


@given(st.lists(st.sampled_from("cdef"), max_size=12), st.floats(0.05, 0.5), st.integers(0, 99))
def test_training_and_validation_subjects_are_disjoint(subjects, fraction, seed):
    scans = [
        ScanFiles(str(index), subject, None) for index, subject in enumerate(["a", "b", *subjects])
    ]
    training, validation = split_by_subject(scans, fraction, seed, Path())
    assert training and validation and len(training) + len(validation) == len(scans)
    assert not {scan.subject for scan in training} & {scan.subject for scan in validation}


def test_one_subject_cannot_be_split(tmp_path):
    with pytest.raises(RelumenError, match="need at least one subject each"):
        split_by_subject(
            find_scans(create_empty_files(tmp_path, "a_1.nii", "a_2.nii")), 0.2, 0, tmp_path
        )
