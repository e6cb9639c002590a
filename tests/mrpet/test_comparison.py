import csv

import nibabel
import numpy as np
import pytest
from dicom_files import create_lps_affine, write_classic
from skimage.metrics import normalized_root_mse, peak_signal_noise_ratio
from vessel_phantom import create_affine, sample_bifurcation

from relumen.cli import main
from relumen.data.volume import get_axis_directions
from relumen.errors import RelumenError
from relumen.mrpet.evaluation.comparison import compare_files

SHAPE = (44, 40, 36)


@pytest.fixture(scope="module")
def affine(oblique_affine):
    return create_affine(SHAPE, (0.7, 0.8, 0.9), get_axis_directions(oblique_affine))


@pytest.fixture(scope="module")
def reference(affine):
    return sample_bifurcation(SHAPE, affine)[0]


@pytest.fixture(scope="module")
def noisy(reference):
    return reference + np.random.default_rng(0).normal(0, 10, SHAPE).astype("f4")


@pytest.fixture
def save(tmp_path, affine):
    def save_nifti(name, voxels, affine=affine):
        nibabel.Nifti1Image(voxels.astype("f4"), affine).to_filename(tmp_path / f"{name}.nii")
        return tmp_path / f"{name}.nii"

    return save_nifti


def test_command_prints_and_writes_the_metrics(tmp_path, save, noisy, reference, capsys):
    output_path = tmp_path / "metrics.csv"
    command = ["compare", str(save("a", noisy)), str(save("b", reference)), "-o", str(output_path)]
    assert main(command) == 0
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    with output_path.open() as file:
        (row,) = csv.DictReader(file)
    expected = {
        "psnr_db": peak_signal_noise_ratio(reference, noisy, data_range=500),
        "nrmse": normalized_root_mse(reference, noisy),
        **{"branch_recall": 1, "breaks": 0, "betti_0": 1, "betti_1": 0},
    }
    for name, value in expected.items():
        assert float(row[name]) == pytest.approx(value, rel=1e-4) == float(printed[name])
    output_path.write_text("edited")
    assert main(command) == 1
    assert "already exists" in capsys.readouterr().err and output_path.read_text() == "edited"


def test_axis_order_does_not_change_any_metric(tmp_path, save, noisy, reference):
    paths = [save("a", noisy), save("b", reference)]
    (expected,) = compare_files(*paths)
    nibabel.load(paths[1]).as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "c.nii")
    assert compare_files(paths[0], tmp_path / "c.nii")[0] == pytest.approx(expected, rel=1e-5)


def test_other_grid_is_rejected_or_resampled(save, reference, affine):
    other_affine = create_affine((50, 50, 30), (0.6, 0.6, 0.6), np.eye(3))
    paths = [save("a", sample_bifurcation((50, 50, 30), other_affine)[0], other_affine)]
    paths.append(save("b", reference))
    with pytest.raises(RelumenError, match="--grid resample"):
        compare_files(*paths)
    (metrics,) = compare_files(*paths, grid="resample")
    assert metrics["nrmse"] < 0.05 and metrics["dice"] > 0.9
    assert 0.45 < metrics["region_fraction"] < 0.51  # the ratio of the volumes is 0.507

    paths[0] = save("c", reference, affine * [1.005, 1, 1, 1])
    with pytest.raises(RelumenError, match="differs from the reference's"):
        compare_files(*paths)
    assert compare_files(*paths, grid="ignore", vessels=False)[0]["mse"] == 0
    with pytest.raises(RelumenError, match="only one of it and the reference has an orientation"):
        compare_files(save("d", reference, None), paths[1])


def test_other_intensity_scale_is_rejected_matched_or_kept(save, noisy, reference):
    paths = [save("a", 0.01 * noisy - 3), save("b", reference)]
    with pytest.raises(RelumenError, match="--intensity match"):
        compare_files(*paths)
    (metrics,) = compare_files(*paths, intensity="match")
    assert metrics["mse"] == pytest.approx(100, rel=0.03)
    assert metrics["sharpness"] == pytest.approx(1, abs=0.03)
    assert compare_files(*paths, intensity="keep", vessels=False)[0]["nrmse"] > 0.9


def test_mask_and_non_finite_voxels_limit_the_region(save, noisy, reference, caplog):
    mask = np.indices(SHAPE)[0] < 30
    image = np.where(mask, noisy, 1e4)
    image[:3] = np.nan
    (metrics,) = compare_files(save("a", image), save("b", reference), mask_path=save("m", mask))
    assert metrics["mse"] == pytest.approx(np.mean((noisy - reference)[3:30] ** 2), rel=1e-4)
    assert metrics["region_fraction"] == pytest.approx(27 / 44)
    assert np.isfinite(list(metrics.values())).all()
    assert "a.nii: 4320 non-finite values" in caplog.text


def test_masks_give_vessel_metrics_only(save, reference, affine):
    mask = sample_bifurcation(SHAPE, affine)[1]
    partial_mask = sample_bifurcation(SHAPE, affine, [0, 1])[1]
    (metrics,) = compare_files(save("a", 255 * partial_mask), save("b", 1.0 * mask + partial_mask))
    expected_dice = 2 * partial_mask.sum() / (partial_mask.sum() + mask.sum())
    assert metrics["dice"] == pytest.approx(expected_dice)
    assert metrics["branch_recall"] == pytest.approx(2 / 3)
    assert not {"psnr_db", "sharpness"} & metrics.keys()
    assert compare_files(save("c", reference), save("b", mask))[0]["dice"] > 0.9
    assert compare_files(save("d", 0 * mask), save("b", mask))[0]["dice"] == 0


def test_low_count_image_is_not_a_label_map(save):
    path = save("a", np.random.default_rng(0).poisson(0.5, SHAPE))
    assert compare_files(path, path, vessels=False)[0]["mse"] == 0


def test_each_frame_has_its_metrics(save, noisy, reference):
    paths = [save("a", np.stack([reference, noisy], -1)), save("b", np.stack([reference] * 2, -1))]
    rows = compare_files(*paths, vessels=False)
    assert [row["mse"] for row in rows] == pytest.approx([0, 100], rel=0.03)
    with pytest.raises(RelumenError, match=r"has 2 frames, but \S+ has 1"):
        compare_files(paths[0], save("c", reference))


def test_invalid_reference_or_mask_is_rejected(save, noisy, reference):
    with pytest.raises(RelumenError, match=r"b\.nii: is 0 in all"):
        compare_files(save("a", noisy), save("b", 0 * reference))
    for mask, message in ((0 * noisy, "shares no finite voxel"), (noisy, "must be binary")):
        with pytest.raises(RelumenError, match=message):
            compare_files(save("a", noisy), save("b", reference), mask_path=save("m", mask))


def test_dicom_series_equals_its_nifti(tmp_path, save, noisy):
    voxels = noisy[..., :6].astype(np.uint16)
    lps_affine = create_lps_affine()
    write_classic(tmp_path / "dicom", 1, voxels[None], lps_affine)
    path = save("a", voxels, np.diag([-1, -1, 1, 1]) @ lps_affine)
    assert compare_files(tmp_path / "dicom", path, vessels=False)[0]["mse"] == 0
