"""The reader study's kit, with synthetic scores."""

import csv
import json

import nibabel
import numpy as np
import pytest
from scipy import stats

from relumen.cli import main
from relumen.metrics.significance import adjust_p_values
from relumen.studies.reader_study.kit import CRITERIA

METHODS = ["noisy", "sharp", "smooth"]
CASE_COUNT = 9


@pytest.fixture
def kit(tmp_path):
    for method_index, method in enumerate([*METHODS, "standard"]):
        (tmp_path / method).mkdir()
        for case in range(CASE_COUNT):
            dtype = np.float32 if method_index % 2 else np.int16
            voxels = np.full((4, 4, 4), 10 * case + method_index, dtype)
            image = nibabel.Nifti1Image(voxels, np.eye(4))
            image.header["descrip"] = method
            suffix = "_denoised" if method == "sharp" else ""
            image.to_filename(tmp_path / method / f"s{case}{suffix}.nii")
    directories = [str(tmp_path / method) for method in METHODS]
    options = ["-o", str(tmp_path / "kit"), "--reference", str(tmp_path / "standard")]
    assert main(["reader-kit", *directories, *options]) == 0
    assert main(["reader-kit", *directories, *options]) == 1
    return tmp_path / "kit"


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_only_the_key_identifies_the_method_of_an_image(kit):
    key = json.loads((kit / "key.json").read_text())["images"]
    headers = set()
    for row in read_csv(kit / "for_readers/scores.csv"):
        image = nibabel.load(next(kit.glob(f"for_readers/*/{row['image']}.nii.gz")))
        case, method = divmod(int(image.get_fdata().mean()), 10)
        assert key.pop(row["image"]) == {"case": f"s{case}", "method": METHODS[method]}
        headers.add(image.header.binaryblock)
    assert not key and len(headers) == 1
    image_means = [
        nibabel.load(path).get_fdata().mean() for path in sorted(kit.glob("*/*/*_image*"))
    ]
    assert len({tuple(order) for order in np.reshape(image_means, (CASE_COUNT, 3)) % 10}) > 1


def test_p_values_match_scipy_paired_test_on_reader_means(kit, tmp_path):
    key = json.loads((kit / "key.json").read_text())["images"]
    method_offsets = np.array([0, 2, 1])[:, None]
    reader_scores = np.random.default_rng(0).integers(1, 4, (2, 3, CASE_COUNT)) + method_offsets
    for reader, delimiter in enumerate(",;"):
        lines = ["\ufeff" + delimiter.join(["Image", *CRITERIA])]
        for name, entry in key.items():
            score = reader_scores[reader, METHODS.index(entry["method"]), int(entry["case"][1])]
            lines.append(delimiter.join([name, str(score), "3", "", "3"]))
        (tmp_path / f"{reader}.csv").write_text("\r\n".join(lines))
    sheets = [str(tmp_path / f"{reader}.csv") for reader in range(2)]
    assert main(["reader-scores", str(kit), *sheets, "-o", str(tmp_path / "out")]) == 0
    tests = [row for row in read_csv(tmp_path / "out/tests.csv") if row["p"]]
    means = dict(zip(METHODS, reader_scores.mean(0), strict=True))
    expected = [
        stats.ttest_rel(means[row["method"]], means[row["against"]]).pvalue for row in tests
    ]
    assert len(tests) == 3 and [float(row["p"]) for row in tests] == pytest.approx(expected, 1e-4)
    assert max(float(row["adjusted_p"]) for row in tests) == pytest.approx(max(expected), 1e-4)
    mean_rows = [
        row for row in read_csv(tmp_path / "out/means.csv") if row["criterion"] == "sharpness"
    ]
    assert [float(row["mean"]) for row in mean_rows] == pytest.approx(
        reader_scores.mean((0, 2)), 1e-4
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case1_image1,6,,,", "must be from 1 to 5, got 6"),
        ("case1_image1,good,,,", "not a number"),
        ("case1_image9,3,,,", "not an image of this kit"),
        ("case1_image1,3,,,\ncase1_image1,4,,,", "listed twice"),
        ("case1_image1,,,,", "has no scores"),
    ],
)
def test_invalid_sheet_is_rejected_with_its_path(kit, tmp_path, capsys, text, message):
    sheet = tmp_path / "a.csv"
    sheet.write_text(",".join(["image", *CRITERIA]) + f"\n{text}")
    assert main(["reader-scores", str(kit), str(sheet), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err.split("a.csv")[1]
    assert not (tmp_path / "out").exists()


def test_p_value_adjustment_is_benjamini_hochberg():
    adjusted = adjust_p_values({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.5, "e": np.nan})
    assert adjusted == pytest.approx({"a": 0.04, "b": 0.16 / 3, "c": 0.16 / 3, "d": 0.5})
