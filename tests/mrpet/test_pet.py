import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from relumen import RelumenError
from relumen.cli import main
from relumen.io.interfile import read_interfile
from relumen.mrpet.data.pet_acquisition import find_detector_gaps


def reconstruct_case(case_directory, *options):
    assert (
        main(
            [
                "mrpet",
                str(case_directory),
                "-o",
                str(case_directory / "out"),
                "--method=sense",
                *options,
            ]
        )
        == 0
    )
    record = json.loads(next(case_directory.glob("out/*/*.json")).read_text())
    return nibabel.load(next(case_directory.glob("out/*/*_pet.nii.gz"))), record["measurements"]


def test_corrections_and_dead_bins_preserve_activity_and_position(ball, write_sinogram, tmp_path):
    rng = np.random.default_rng(0)
    attenuation = np.exp(0.05 * ball.chords)
    normalisation = rng.uniform(0.7, 1.4, ball.chords.shape)
    normalisation[:, 5, 20:30] = 0
    additive = np.full_like(attenuation, 30)
    activities = np.array([20, 60])
    means = activities[:, None, None, None] * ball.chords + additive
    counts = rng.poisson(means / attenuation / np.where(normalisation, normalisation, np.inf))
    counts[:, :, ::9, 3::7] = 0  # detector gaps that the normalisation does not mark
    write_sinogram(
        tmp_path / "sinogram.hs",
        counts,
        "patient orientation := feet_in\npatient rotation := supine",
    )
    for name, term in (
        ("attenuation", attenuation),
        ("normalization", normalisation),
        ("additive", additive),
    ):
        write_sinogram(tmp_path / f"{name}.hs", [term])
    image, measurements = reconstruct_case(tmp_path)
    voxels = image.get_fdata()
    assert voxels[ball.distances_mm < 10].mean(0) == pytest.approx(activities, rel=0.03)
    centre = nibabel.affines.apply_affine(image.affine, ndimage.center_of_mass(voxels[..., 1] ** 2))
    assert centre == pytest.approx(ball.centre_mm * [1, -1, 1], abs=0.5)
    assert measurements["notes"] == []


def test_negative_counts_add_no_activity(ball, write_sinogram, tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5 * ball.chords + 3) - rng.poisson(3, ball.chords.shape)
    write_sinogram(tmp_path / "sinogram.hs", [counts])
    image, measurements = reconstruct_case(tmp_path, "--pet-iterations=10")
    voxels = image.get_fdata()
    assert voxels[ball.distances_mm < 10].mean() == pytest.approx(0.5, rel=0.08)
    assert np.median(voxels[ball.distances_mm > 25]) < 0.01
    assert measurements["pet_negative_bins"] > 0
    assert "left and right" in measurements["notes"][0]


def test_header_parsing_accepts_any_letter_case_whitespace_and_axis_order(
    scanner, write_sinogram, tmp_path
):
    counts = np.random.default_rng(0).integers(99, size=(1, *scanner.shape))
    path = write_sinogram(tmp_path / "a.hs", counts)
    assert read_interfile(path).scanner == scanner
    text = path.read_text().replace("[3]", "[x]").replace("[2]", "[3]").replace("[x]", "[2]")
    text = (
        text.replace("float", "signed integer")
        .replace("pixel := 4", "pixel := 2")
        .replace("LITTLE", "BIG")
    )
    text = (
        text.upper()
        .replace("A.S", r"C:\data\a.s")
        .replace(" := ", "\t:=")
        .replace("\n", " ; note\r\n")
    )
    path.write_text(text, encoding="utf-8-sig")
    by_view = [segment.swapaxes(0, 1).ravel() for segment in np.split(counts[0], [11, 26])]
    np.concatenate(by_view).astype(">i2").tofile(path.with_suffix(".s"))
    np.testing.assert_array_equal(read_interfile(path).counts, counts)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matrix size [1] := 50", "declares 473,600 bytes, but a.s has 454,656"),
        ("matrix size [4] := 5", "not given for each segment"),
        ("number of rings := 3", "do not fit a scanner of 3 rings"),
        ("number of dimensions := 5", "is not a sinogram"),
        ("default bin size (cm) := 0,3", "cannot be 0,3"),
        ("name of data file := ../b.s", "b.s is not in the same directory"),
    ],
)
def test_header_inconsistent_with_data_is_rejected(
    scanner, write_sinogram, tmp_path, line, message
):
    with pytest.raises(RelumenError, match=f"a.hs: .*{message}"):
        read_interfile(write_sinogram(tmp_path / "a.hs", np.zeros((1, *scanner.shape)), line))


def test_detected_gaps_match_mmr_crystal_layout(public_data, scanner):
    summed_counts = np.load(public_data / "raw/stir/prompts_summed_252x344.npy")
    views, bins = np.indices(summed_counts.shape)
    bins -= 172
    # Every ninth crystal of a Siemens mMR is a gap.
    in_gap = ((views + bins // 2) % 9 == 0) | ((views - (bins + 1) // 2 + 252) % 9 == 0)
    mmr = replace(scanner, detectors_per_ring=504, view_count=252, bin_count=344)
    assert not summed_counts[in_gap].any()
    np.testing.assert_array_equal(find_detector_gaps(summed_counts.astype(float), mmr), in_gap)


def test_stir_example_sinogram_has_expected_geometry_and_counts(public_data, tmp_path):
    (tmp_path / "sinogram.hs").write_bytes((public_data / "raw/stir/smalllong.hs").read_bytes())
    (tmp_path / "smalllong.s").symlink_to(public_data / "raw/stir/smalllong.s")
    image, measurements = reconstruct_case(tmp_path)
    assert image.shape == (75, 75, 27)
    assert image.header.get_zooms() == pytest.approx([3, 3, 3.27])
    assert 64 * image.get_fdata().sum() == pytest.approx(measurements["pet_counts"], rel=0.05)


def test_data_file_in_another_directory_is_rejected(scanner, write_sinogram, tmp_path):
    header = write_sinogram(tmp_path / "case" / "sinogram.hs", [np.ones(scanner.shape)])
    external_path = header.with_suffix(".s").rename(tmp_path / "other.s")
    text = header.read_text()
    for name in (external_path, "../other.s", "..\\other.s"):
        header.write_text(text.replace("sinogram.s", str(name)))
        with pytest.raises(RelumenError, match=r"other\.s is not in the same directory"):
            read_interfile(header)
