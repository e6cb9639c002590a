"""STIR's headers, frame files and corrections, against the exact line integrals of a ball."""

import json
import re

import nibabel
import numpy as np
import pytest

from relumen import RelumenError
from relumen.io.interfile import read_interfile
from relumen.mrpet.data.references import find_references
from relumen.mrpet.inference.cases import find_mrpet_cases
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.simulation.cohort.writer import write_raw_case
from relumen.mrpet.simulation.protocol import Protocol

CALIBRATED = {"pet_calibration": 1, "frame_durations_s": [1]}
GEOMETRY_KEYS = "number of rings|number of detectors|inner ring|average depth|distance|default bin"


def read_pet(source):
    (case,) = find_mrpet_cases(source)
    return case.read()["pet"]


def measure_activity(scan, ball):
    """Return the mean in the core of the ball, for each frame, in the scan's unit."""
    frames = PetFrames.from_input(scan, 3, "cpu")
    return (frames.images * frames.unit_factors).numpy()[:, ball.distances_mm < 10].mean(1)


def write_case_json(directory, **content):
    (directory / "case.json").write_text(json.dumps(content))


def remove_keys(path, pattern):
    path.write_text(re.sub(rf"(?im)^({pattern}).*\n", "", path.read_text()))
    return path


@pytest.fixture
def ones(scanner):
    return np.ones((1, *scanner.shape))


@pytest.fixture
def case_directory(tmp_path, write_sinogram, ones):
    return write_sinogram(tmp_path / "sinogram.hs", ones).parent


@pytest.mark.parametrize(
    "name", ["acf.hs", "additive_sino.hs", "x.hs", "randoms_f1g1d0b0.hs", "attenuation (1).hs"]
)
def test_unused_sinogram_is_rejected(case_directory, write_sinogram, ones, name):
    write_sinogram(case_directory / name, ones)
    with pytest.raises(RelumenError, match=f"{re.escape(name)} would not be applied"):
        read_pet(case_directory)


@pytest.mark.parametrize("name", ["mumap.hv", "norm.n.hdr", "attenuation.s"])
def test_correction_in_another_format_is_rejected(case_directory, name):
    (case_directory / name).write_text("!INTERFILE :=\n")
    with pytest.raises(RelumenError, match=f"{name} would not be applied"):
        read_pet(case_directory)


def test_templates_are_ignored(case_directory, write_sinogram, ones):
    write_sinogram(case_directory / "template_span11.hs", ones).with_suffix(".s").unlink()
    write_sinogram(case_directory / "scanner.hs", ones).with_suffix(".s").write_bytes(b"")
    assert read_pet(case_directory).applied_corrections == []


def test_unused_sinogram_is_ignored_if_no_correction_is_absent(
    case_directory, write_sinogram, ones
):
    for name in ("ATTENUATION", "normalization", "additive", "scatter"):
        write_sinogram(case_directory / f"{name}.hs", ones)
    expected = ["attenuation", "normalisation", "additive"]
    assert read_pet(case_directory).applied_corrections == expected


def test_unit_is_bq_ml_only_with_calibration_and_attenuation(case_directory, write_sinogram, ones):
    assert read_pet(case_directory).unit == "counts, not calibrated"
    write_case_json(case_directory, **CALIBRATED)
    unit = read_pet(case_directory).unit
    assert "Bq/ml" not in unit
    assert "not attenuation-corrected" in unit
    write_sinogram(case_directory / "attenuation.hs", 2 * ones)
    assert read_pet(case_directory).unit == "Bq/ml"
    write_case_json(case_directory)
    assert read_pet(case_directory).unit == "counts, not calibrated"


def test_header_corrections_are_listed_and_not_applied_twice(tmp_path, write_sinogram, ones):
    line = "applied corrections := {Normalization, measured attenuation correction, randoms}"
    write_sinogram(tmp_path / "sinogram.hs", ones, line)
    write_case_json(tmp_path, **CALIBRATED)
    scan = read_pet(tmp_path)
    assert (scan.applied_corrections, scan.unit) == (["attenuation", "normalisation"], "Bq/ml")
    write_sinogram(tmp_path / "attenuation.hs", ones)
    with pytest.raises(RelumenError, match=r"attenuation\.hs: would be applied twice"):
        read_pet(tmp_path)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda integrals: np.exp(-integrals), id="reciprocals"),
        pytest.param(lambda integrals: np.exp(-integrals / 5), id="small animal reciprocals"),
        pytest.param(lambda integrals: 1.1 * np.exp(-2 * integrals), id="scaled reciprocals"),
        pytest.param(lambda integrals: 4 * integrals, id="line integrals"),
        pytest.param(lambda integrals: -np.exp(integrals), id="negative"),
        pytest.param(np.zeros_like, id="zeros"),
    ],
)
def test_attenuation_must_hold_correction_factors(case_directory, write_sinogram, ball, transform):
    write_sinogram(case_directory / "attenuation.hs", [transform(0.1 * ball.chords)])
    with pytest.raises(RelumenError, match=r"attenuation\.hs: .*attenuation correction factor"):
        read_pet(case_directory)


def test_noisy_transmission_factors_are_accepted(case_directory, write_sinogram, ball):
    blank, transmission = np.random.default_rng(0).poisson(
        [np.full_like(ball.chords, 100), 100 * np.exp(-0.1 * ball.chords)]
    )
    write_sinogram(case_directory / "attenuation.hs", [blank / transmission])
    assert read_pet(case_directory).attenuation.min() < 0.7


def test_header_durations_calibrate_each_frame(tmp_path, write_sinogram, ball):
    lines = "image duration (sec)[1] := 10\nimage duration (sec)[2] := 60"
    write_sinogram(tmp_path / "sinogram.hs", [10 * ball.chords, 60 * ball.chords], lines)
    write_case_json(tmp_path, pet_calibration=2)
    assert measure_activity(read_pet(tmp_path), ball) == pytest.approx([2, 2], rel=0.03)
    write_case_json(tmp_path, frame_durations_s=[5, 7])
    assert read_pet(tmp_path).durations_s.tolist() == [5, 7]


def test_frame_files_are_ordered_by_number_with_their_additive_terms(
    tmp_path, write_sinogram, ball
):
    attenuation = np.exp(0.05 * ball.chords)
    write_sinogram(tmp_path / "attenuation.hs", [attenuation])
    for frame, duration_s, activity, background in [(9, 10, 1, 4), (10, 60, 3, 1), (11, 20, 2, 9)]:
        additive = np.full_like(attenuation, duration_s * background)
        counts = (duration_s * activity * ball.chords + additive) / attenuation
        line = f"image duration (sec)[1] := {duration_s}"
        path = write_sinogram(tmp_path / f"normal_brain_f{frame}g1d0b0.hs", [counts], line)
        write_sinogram(tmp_path / f"additive_f{frame}g1d0b0.hs", [additive])
    write_case_json(tmp_path, pet_calibration=1)
    scan = read_pet(path)
    assert measure_activity(scan, ball) == pytest.approx([1, 3, 2], rel=0.05)
    assert scan.durations_s.tolist() == [10, 60, 20]
    assert not scan.is_gated
    assert set(find_mrpet_cases(tmp_path)[0].inputs) == set(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        ("a_f1g1d0b0 a_f3g1d0b0", "a_f3g1d0b0.hs: expected f2g1d0b0 next"),
        ("a_f1g1d0b0 a_f1g1d0b1", "one bed position"),
        ("a_f1g1d0b0 b_f1g1d0b0", "could each be the emission data"),
        ("sinogram sinogram_f1g1d0b0", "holds the same term as"),
        ("sinogram normalisation normalization", "holds the same term as"),
        ("a_f1g1d0b0 a_f2g1d0b0 additive_f1g1d0b0", "are of other frames"),
        ("a_f1g1d0b0 a_f2g1d0b0 additive", "additive.hs: has 1 frame, .* 10 to 20 s"),
        ("a_f1g1d0b0 a_f2g1d0b0 attenuation_f1 attenuation_f2", "2 frames that differ"),
    ],
)
def test_inconsistent_frame_files_are_rejected(tmp_path, write_sinogram, ones, stems, message):
    for number, stem in enumerate(stems.split(), start=1):
        line = f"image duration (sec)[1] := {10 * number}"
        write_sinogram(tmp_path / f"{stem}.hs", number * ones, line)
    with pytest.raises(RelumenError, match=message):
        read_pet(tmp_path)


def test_gating_comes_from_file_names_header_or_case_json(tmp_path, write_sinogram, ones):
    for gate in (1, 2):
        write_sinogram(tmp_path / f"names/heart_f1g{gate}d0b0.hs", ones)
    assert read_pet(tmp_path / "names").is_gated
    write_sinogram(tmp_path / "header/sinogram.hs", ones, "!type of data := Gated")
    assert read_pet(tmp_path / "header").is_gated
    write_case_json(tmp_path / "header", gated=False)
    assert not read_pet(tmp_path / "header").is_gated


def test_case_json_declares_tracer_and_gating(case_directory):
    write_case_json(case_directory, Tracer=" 18F-FDG", gated=True)
    scan = read_pet(case_directory)
    (case_directory / "sinogram.hs").unlink()
    nibabel.Nifti1Image(np.ones((4, 4, 4), "f4"), np.eye(4)).to_filename(case_directory / "pet.nii")
    for pet in (scan, read_pet(case_directory)):
        assert (pet.tracer, pet.is_gated) == ("18F-FDG", True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"tracer": 18}, "`tracer` must be a string"),
        ({"gated": "no"}, "`gated` must be true or false"),
        ({"is_gated": True}, "the nearest is `gated`"),
    ],
)
def test_invalid_tracer_or_gating_is_rejected(case_directory, content, message):
    write_case_json(case_directory, **content)
    with pytest.raises(RelumenError, match=f"case.json: .*{message}"):
        read_pet(case_directory)


def test_generated_raw_case_declares_its_tracer(stroke_cohort, tmp_path):
    reference = find_references(stroke_cohort / "test")[0].read()
    write_raw_case(reference, Protocol(), "a", tmp_path)
    scan = read_pet(tmp_path)
    assert (scan.tracer, scan.unit) == ("15O-water", "Bq/ml")


@pytest.mark.parametrize("value", ["-1", "0", ""])
def test_unknown_default_bin_size_falls_back_to_central_bin_size(
    tmp_path, write_sinogram, ones, value
):
    path = remove_keys(write_sinogram(tmp_path / "a.hs", ones), "default bin")
    text = f"{path.read_text()}default bin size (cm) := {value}\n"
    path.write_text(text)
    scanner = read_interfile(path).scanner
    assert scanner.voxel_mm == pytest.approx(125 * np.sin(np.pi / 128), rel=1e-3)
    path.write_text(text.replace("{None}", "{arc correction}"))
    with pytest.raises(RelumenError, match="no `effective central bin size"):
        read_interfile(path)
    path.write_text(path.read_text() + "effective central bin size (cm) := 0.25")
    scanner = read_interfile(path).scanner
    assert (scanner.voxel_mm, scanner.bin_mm) == (2.5, 2.5)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("originating system := ECAT 931", (8, 512, 517, 13.5, 3.129)),
        ("originating system := ecat_hr+", (32, 576, 419, 4.85, 2.25)),
        ("originating system := ECAT HR++", (48, 576, 419, 4.85, 2.25)),
        ("originating system := 2008", (64, 504, 335, 4.0625, 2.08626)),
        ("scanner type := mMR\ninner ring diameter (cm) := -1", (64, 504, 335, 4.0625, 2.08626)),
        ("originating system := mMR\nnumber of rings := 8", (8, 504, 335, 4.0625, 2.08626)),
    ],
)
def test_named_scanner_supplies_absent_geometry(tmp_path, write_sinogram, ones, lines, expected):
    path = remove_keys(write_sinogram(tmp_path / "a.hs", ones), GEOMETRY_KEYS)
    with pytest.raises(RelumenError, match="`originating system` names no known scanner"):
        read_interfile(path)
    path.write_text(path.read_text() + lines)
    scanner = read_interfile(path).scanner
    actual = (
        scanner.ring_count,
        scanner.detectors_per_ring,
        scanner.radius_mm,
        scanner.ring_spacing_mm,
        scanner.voxel_mm,
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("ring_count", [27, 36, 45, 54])
def test_shared_alias_resolves_by_plane_count(tmp_path, write_sinogram, ring_count):
    plane_count = 2 * ring_count - 1
    lines = (
        f"originating system := Discovery MI\nmatrix size [3] := {{{plane_count - 4},{plane_count},"
        f"{plane_count - 4}}}"
    )
    path = write_sinogram(tmp_path / "a.hs", np.ones((1, 3 * plane_count - 8, 64, 48)), lines)
    assert read_interfile(remove_keys(path, GEOMETRY_KEYS)).scanner.ring_count == ring_count


def test_segments_match_by_ring_difference(tmp_path, write_sinogram, ball):
    normalisation = np.random.default_rng(0).uniform(0.5, 2, ball.chords.shape)
    negative, direct, positive = np.split(ball.chords / normalisation, [11, 26])
    segment_template = (
        "matrix size [3] := {{{}}}\nminimum ring difference per segment := {{{}}}\n"
        "maximum ring difference per segment := {{{}}}\n"
    )
    counts = np.concatenate([direct, positive, negative])
    write_sinogram(
        tmp_path / "sinogram.hs", [counts], segment_template.format("15,11,11", "-1,2,-4", "1,4,-2")
    )
    # The normalisation has another order, and a segment that the emission data lack.
    negative, direct, positive = np.split(normalisation, [11, 26])
    factors = np.concatenate([positive, np.ones_like(direct[:5]), negative, direct])
    lines = segment_template.format("11,5,11,15", "2,5,-4,-1", "4,7,-2,1") + "matrix size [4] := 4"
    write_sinogram(tmp_path / "normalisation.hs", [factors], lines)
    scan = read_pet(tmp_path)
    np.testing.assert_allclose(scan.sinogram.counts[0] * scan.normalisation, ball.chords, 1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("maximum ring difference per segment := {-2,1,3}", "has other segments"),
        ("applied corrections := {arc correction}", "differs from sinogram.hs in arc correction"),
    ],
)
def test_correction_of_other_bins_is_rejected(case_directory, write_sinogram, ones, line, message):
    write_sinogram(case_directory / "normalisation.hs", ones, line)
    with pytest.raises(RelumenError, match=f"normalisation.hs: {message}"):
        read_pet(case_directory)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("number of rings", 9999),
        ("number of rings", 100),
        ("number of rings", 6),
        ("number of rings", 8.5),
        ("default bin size (cm)", 0.01),
        ("default bin size (cm)", 3),
        ("inner ring diameter (cm)", 2400),
        ("distance between rings (cm)", 1e-5),
        ("average depth of interaction (cm)", 70),
    ],
)
def test_implausible_geometry_names_its_key(tmp_path, write_sinogram, ones, key, value):
    path = write_sinogram(tmp_path / "a.hs", ones, f"{key} := {value}")
    path.with_suffix(".s").unlink()  # the header alone must suffice
    with pytest.raises(RelumenError, match=f"a.hs: .*`{re.escape(key)}`"):
        read_interfile(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("minimum ring difference per segment := {-4,-2,2}", "overlap"),
        ("matrix axis label [5] := timing positions", "time-of-flight"),
        ("applied corrections := {arc correction}\ndefault bin size (cm) := 0.001", "default bin"),
    ],
)
def test_unsupported_layout_is_rejected(tmp_path, write_sinogram, ones, line, message):
    with pytest.raises(RelumenError, match=f"a.hs: .*{message}"):
        read_interfile(write_sinogram(tmp_path / "a.hs", ones, line))
