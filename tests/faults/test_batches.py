"""Case names, case lists, repeated runs and full disks."""

import json
import logging
import resource
import shutil
import signal
from contextlib import contextmanager

import nibabel
import numpy as np
import pytest

from relumen import RelumenError
from relumen.cli import main
from relumen.flair.inference.cases import find_flair_cases
from relumen.io.data_list import read_data_list
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.inference.cases import find_mrpet_cases


def write_scan(path, intensity=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = intensity * np.random.default_rng(0).normal(1, 0.1, (12, 12, 12)).astype(np.float32)
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
    return path


def read_mean_intensities(directory):
    paths = directory.glob("*/*_denoised.nii.gz")
    return {path.parent.name: round(nibabel.load(path).get_fdata().mean()) for path in paths}


def run_flair_command(source, output_directory, *options):
    return main(["flair", str(source), "-o", str(output_directory), *options])


@pytest.mark.parametrize(
    "text",
    [
        "case,path\na,s 1/é.nii\n,s2/b.nii\n",
        "\ufeffPath;Case;Age\r\n\r\ns 1\\é.nii;a;51,5\r\n;;\r\ns2/b.nii;;\r\n",
        'Our cohort\n\nCASE\tPATH\n a \t"s 1/é.nii"\n\ts2/b.nii',
        'sep=,\n"case", "path"\n"a", "s 1/é.nii"\n"",s2/b.nii\n"",s2/b.nii\n',
    ],
)
def test_case_list_is_read_in_any_csv_dialect(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    expected = [(tmp_path / "s 1/é.nii", "a"), (tmp_path / "s2/b.nii", "")]
    assert read_data_list(tmp_path / "list.csv") == expected


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"case,path\n../up,a.nii", "cannot be a name"),
        (b"case,path\na,", "has no path"),
        (b"case,path\na,b,c.nii", "more cells"),
        ("path\né.nii".encode("cp1252"), "UTF-8"),
        (b"path\n\n", "lists no case"),
    ],
)
def test_invalid_case_list_is_rejected(tmp_path, content, reason):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(RelumenError, match=rf"list\.csv: .*{reason}"):
        read_data_list(tmp_path / "list.csv")


def test_case_list_with_duplicate_names_and_a_missing_file_processes_the_rest(tmp_path, capsys):
    names = ["s1/anat/flair.nii", "s2/anat/flair.nii", "$print('evaluated').nii"]
    for intensity, name in enumerate(names, start=1):
        write_scan(tmp_path / name, intensity)
    (tmp_path / "list.txt").write_text("\n".join(["gone.nii", *names]))
    assert run_flair_command(tmp_path / "list.txt", tmp_path / "out") == 1
    assert read_mean_intensities(tmp_path / "out") == {
        "s1_anat_flair": 1,
        "s2_anat_flair": 2,
        names[2][:-4]: 3,
    }
    captured = capsys.readouterr()
    assert "gone.nii: no such file" in captured.err.splitlines()[-1] and not captured.out


def test_case_names_are_unique_ignoring_letter_case(tmp_path):
    for name in ("Head", "head"):
        write_scan(tmp_path / name / "mra.nii")
        write_scan(tmp_path / f"{name}.nii")
    for find_cases in (find_flair_cases, find_mrpet_cases):
        assert len({case.name.lower() for case in find_cases(tmp_path)}) == 2


def test_corrupt_dicom_directory_does_not_fail_other_cases(tmp_path, capsys):
    write_scan(tmp_path / "in/good.nii")
    (tmp_path / "in/export").mkdir()
    (tmp_path / "in/export/1.dcm").write_bytes(b"\0" * 128 + b"DICM\2")
    assert run_flair_command(tmp_path / "in", tmp_path / "out") == 1
    assert (
        read_mean_intensities(tmp_path / "out") == {"good": 1}
        and "1.dcm" in capsys.readouterr().err
    )


def test_second_run_processes_only_changed_cases(tmp_path, caplog):
    def run_and_list_processed(*options):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            assert run_flair_command(tmp_path / "in", tmp_path / "out", *options) == 0
        return {name for name in "abc" if f"{name} is skipped" not in caplog.text}

    for name in "abc":
        write_scan(tmp_path / f"in/{name}.nii")
    assert run_and_list_processed() == set("abc") and not run_and_list_processed()
    write_scan(tmp_path / "in/a.nii", 2)
    (tmp_path / "out/b/b_denoised.nii.gz").write_bytes(b"")
    assert run_and_list_processed() == set("ab") and read_mean_intensities(tmp_path / "out") == {
        "a": 2,
        "b": 1,
        "c": 1,
    }
    assert run_and_list_processed("--weights", "smooth") == set("abc")


def test_raw_case_lists_all_its_input_files(stroke_cohort):
    directory = stroke_cohort / "test/test000"
    (case,) = find_mrpet_cases(directory)
    unread = {path.name for path in set(directory.iterdir()) - set(case.inputs)}
    assert unread == {"labels.json", *(path.name for path in directory.glob("re*.nii.gz"))}


def test_results_of_another_input_with_the_same_name_are_not_overwritten(tmp_path, capsys):
    first, second = (write_scan(tmp_path / f"s{n}/flair.nii", n) for n in (1, 2))
    assert (
        run_flair_command(first, tmp_path / "out"),
        run_flair_command(second, tmp_path / "out"),
    ) == (0, 1)
    assert "results of another input" in capsys.readouterr().err
    assert run_flair_command(shutil.move(first, tmp_path), tmp_path / "out") == 0
    assert read_mean_intensities(tmp_path / "out") == {"flair": 1}


def test_record_without_hashes_is_replaced(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/a.json").write_text(json.dumps({"format_version": 1, "case": "a"}))
    assert run_flair_command(
        write_scan(tmp_path / "a.nii"), tmp_path
    ) == 0 and read_mean_intensities(tmp_path) == {"a": 1}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('\ufeff{\r\n\r\n"Spacing MM": [1, "2", 3], "site": "x"}', None),
        ('{"spacing": [1, 2, 3]}', "the nearest is `spacing_mm`"),
        ('{"spacing_mm": "1;2;3"}', "not a JSON object of numbers"),
    ],
)
def test_case_json_sets_spacing_or_raises_with_reason(tmp_path, text, reason):
    write_cfl(tmp_path / "kspace.cfl", np.ones((1, 4, 4, 4), np.complex64))
    (tmp_path / "kspace.hdr").rename(tmp_path / "KSPACE.HDR")
    (tmp_path / "Case.JSON").write_bytes(text.encode())
    (case,) = find_mrpet_cases(tmp_path)
    if reason:
        with pytest.raises(RelumenError, match=reason):
            case.read()
    else:
        assert case.read()["mr"].affine.diagonal().tolist() == [1, 2, 3, 1]


@contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes of a file fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [500, 20_000])
@pytest.mark.parametrize("formats", ["hdf5", "nifti", "paraview"])
def test_full_disk_leaves_earlier_results_unchanged(artery_pair, tmp_path, capsys, formats, size):
    command = ["flow", str(artery_pair.scan_path), "-o", str(tmp_path), "--formats", formats]
    assert main(command) == 0
    earlier_files = {path: path.is_file() and path.read_bytes() for path in tmp_path.glob("*/**/*")}
    with limit_file_size(size):
        status = main([*command, "--weights", "smooth"])
    assert status == 1 and "cannot be written to" in capsys.readouterr().err.splitlines()[-1]
    assert {
        path: path.is_file() and path.read_bytes() for path in tmp_path.glob("*/**/*")
    } == earlier_files
