"""`index.html` and `cases.csv`."""

import csv
import io
import re
import sys
from urllib.parse import unquote

import nibabel
import numpy as np
import pytest
from PIL import Image

from relumen.cli import main
from relumen.data.quality import CaseStatus
from relumen.data.volume import create_volume
from relumen.reporting.batch_index import CaseSummary, IndexColumn, write_batch_index
from relumen.reporting.thumbnail import render_thumbnail
from relumen.runtime import progress


def write_scan(path, has_nan=False):
    path.parent.mkdir(exist_ok=True)
    voxels = np.random.default_rng(0).normal(1, 0.1, (12, 12, 12)).astype(np.float32)
    voxels[0, 0, 0] = np.nan if has_nan else 1
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
    return str(path)


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_index_lists_failed_then_review_then_ok_cases(tmp_path):
    paths = [write_scan(tmp_path / "a.nii"), write_scan(tmp_path / "b.nii", has_nan=True)]
    paths += [write_scan(tmp_path / "=<b> #1.nii"), str(tmp_path / "missing.nii")]
    output = tmp_path / "out"
    assert main(["flair", *paths, "-o", str(output)]) == 1

    rows = read_rows(output / "cases.csv")
    assert [(row["case"], row["status"]) for row in rows] == [
        ("missing.nii", "failed"),
        ("b", "review"),
        ("'=<b> #1", "ok"),
        ("a", "ok"),
    ]
    assert "no such file" in rows[0]["warnings"] and rows[1]["checks"] == "non_finite_voxels"
    assert float(rows[3]["noise_sigma"]) == pytest.approx(0.1, rel=0.2)
    index_html = (output / "index.html").read_text()
    assert "<b>" not in index_html and index_html.count("data:image/png") == 3
    links = re.findall(r'href="([^"]+)"', index_html)
    assert len(links) == 4 and all((output / unquote(link)).is_file() for link in links)


def test_index_keeps_the_cases_of_earlier_runs(tmp_path):
    for name in "ab":
        assert main(["flair", write_scan(tmp_path / f"{name}.nii"), "-o", f"{tmp_path}/out"]) == 0
    assert [row["case"] for row in read_rows(tmp_path / "out/cases.csv")] == ["a", "b"]


def test_overlapping_inputs_give_each_case_once(tmp_path):
    scan = write_scan(tmp_path / "in/a.nii")
    assert main(["flair", scan, f"{tmp_path}/in", scan, "-o", f"{tmp_path}/out"]) == 0
    assert [row["case"] for row in read_rows(tmp_path / "out/cases.csv")] == ["a"]


def test_users_files_of_the_same_names_are_kept(tmp_path):
    write_scan(tmp_path / "a.nii")
    contents = {"cases.csv": "case,path\na,a.nii\n", "index.html": "<h1>Our lab</h1>"}
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    for _ in range(2):
        assert main(["flair", str(tmp_path / "cases.csv"), "-o", str(tmp_path)]) == 0
    assert {name: (tmp_path / name).read_text() for name in contents} == contents
    assert {path.name for path in tmp_path.glob("relumen*")} == {f"relumen_{n}" for n in contents}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([5.0, 5.2, 4.9, 5.1, 5.3, 12.0], ["5"]),
        ([5.0, 5.0, 5.0, 5.0, 5.0, 5.5], []),
        ([2.0, 3.0, 5.0, 8.0, 12.0, 18.0], []),
        ([5.0, 5.0, 12.0], []),
    ],
)
def test_outlier_is_far_from_the_median_in_ratio_and_z_score(tmp_path, values, expected):
    cases = [
        CaseSummary(str(index), CaseStatus.OK, [], {"noise": value})
        for index, value in enumerate(values)
    ]
    write_batch_index(tmp_path, "", cases, [IndexColumn("noise", "Noise", True)], ())
    rows = read_rows(tmp_path / "cases.csv")
    assert [row["case"] for row in rows if row["status"] == "review"] == expected


def test_thumbnail_has_anterior_at_the_top_and_right_on_the_right():
    voxels = np.zeros((20, 10, 6))
    voxels[:5, :2] = 1  # right and anterior, since the affine flips both axes
    png = render_thumbnail(create_volume(voxels, np.diag([-1.0, -4, 1, 1])))
    pixels = np.asarray(Image.open(io.BytesIO(png)))
    assert pixels.shape == (128, 64)
    assert (pixels[5, -5], pixels[5, 5], pixels[-5, -5]) == (255, 0, 0)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_shown_on_a_terminal_only(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "_DELAY_S", 0)
    assert list(progress.track_progress(range(3), "frame")) == [0, 1, 2]
    assert ("0/3 [00:00<" in capsys.readouterr().err) == is_terminal
