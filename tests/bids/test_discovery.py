import sys

import pytest
from fire.parser import DefaultParseValue
from monai.bundle import create_workflow

from relumen.cli.entry_point import main
from relumen.errors import RelumenError
from relumen.flair.inference.cases import find_flair_cases
from relumen.inference.cases import InvalidCase
from relumen.io.bids.names import BidsName
from relumen.mrpet.inference.cases import find_mrpet_cases

ANGIO = "sub-01/anat/sub-01_angio.nii.gz"
PET = "sub-01/pet/sub-01_pet.nii.gz"


def list_names(cases):
    return [case.name for case in cases]


@pytest.fixture
def cohort(dataset):
    labels = ("00", "01", "02", "10", "11", "1e3")
    dataset.add_images(*(f"sub-{label}/anat/sub-{label}_FLAIR.nii" for label in labels))
    dataset.add_images("sub-03/anat/sub-03_T1w.nii")
    return dataset.root


def test_only_flair_magnitudes_of_subjects_are_cases(dataset, monkeypatch):
    dataset.add_images(
        "sub-01/ses-a/anat/sub-01_ses-a_FLAIR.nii.gz",
        "sub-01/ses-a/anat/sub-01_ses-a_T1w.nii.gz",
        "sub-01/ses-a/anat/._sub-01_ses-a_FLAIR.nii.gz",
        "sub-01/ses-b/anat/sub-01_ses-b_part-mag_FLAIR.nii",
        "sub-01/ses-b/anat/sub-01_ses-b_part-phase_FLAIR.nii",
        "sub-02/anat/sub-02_FLAIR.nii.gz",
        "sub-02/anat/sub-02_mod-FLAIR_defacemask.nii.gz",
        "sub-03/anat/sub-03_T1w.nii.gz",
        "derivatives/other/sub-04/anat/sub-04_FLAIR.nii.gz",
        "sourcedata/sub-05/anat/sub-05_FLAIR.nii.gz",
    )
    root = dataset.root
    expected = ["sub-01_ses-a_FLAIR", "sub-01_ses-b_part-mag_FLAIR", "sub-02_FLAIR"]
    assert list_names(find_flair_cases(root)) == expected
    assert list_names(find_flair_cases(sorted(root.glob("sub-*")))) == expected
    assert list_names(find_flair_cases([root, root / "sub-01"])) == expected
    assert list_names(find_flair_cases(root / "sub-01/ses-b")) == expected[1:2]
    monkeypatch.chdir(root / "sub-02")
    assert list_names(find_flair_cases(".")) == expected[2:]
    assert not find_flair_cases("anat/sub-02_FLAIR.nii.gz")[0].bids
    with pytest.raises(RelumenError, match=r"sub-03: no anat/\*_FLAIR"):
        find_flair_cases(root / "sub-03")


def test_invalid_names_fail_alone(dataset):
    names = ("sub-01_FLAIR.nii", "sub-01_new_FLAIR.nii", "sub-02_FLAIR.nii")
    names += ("sub-01_run-2_FLAIR.nii", "sub-01_run-2_FLAIR.nii.gz")
    dataset.add_images(*(f"sub-01/anat/{name}" for name in names))
    cases = find_flair_cases(dataset.root)
    assert len(cases) == 4
    assert [case.name for case in cases if not isinstance(case, InvalidCase)] == ["sub-01_FLAIR"]


def test_case_list_gives_each_image_once(cohort, tmp_path):
    (tmp_path / "list.csv").write_text(f"case,path\na,{cohort}/sub-01\nb,{cohort}/sub-01\n")
    assert len(find_flair_cases(tmp_path / "list.csv")) == 1


def test_bids_input_cannot_be_mixed_with_other_input(cohort, dataset, tmp_path):
    with pytest.raises(RelumenError, match="cannot be in one run"):
        find_flair_cases([cohort, cohort / "sub-03/anat/sub-03_T1w.nii"])
    other = type(dataset)(tmp_path / "other")
    other.add_images("sub-09/anat/sub-09_FLAIR.nii")
    with pytest.raises(RelumenError, match="cannot be in one run"):
        find_flair_cases([cohort, other.root])


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("sub-1_run-2_acq-x_ses-a_FLAIR", "sub-1_ses-a_acq-x_run-2_desc-denoised_FLAIR"),
        ("sub-1_desc-n4_space-T1w_FLAIR", "sub-1_space-T1w_desc-n4Denoised_FLAIR"),
        ("sub-1_desc-denoised_FLAIR", "sub-1_desc-denoisedDenoised_FLAIR"),
        ("sub-1_rec-ac_trc-FDG_site-b_pet", "sub-1_trc-FDG_rec-ac_site-b_desc-denoised_pet"),
    ],
)
def test_derivative_names(stem, expected):
    assert BidsName.parse(stem).format_derivative("denoised") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("01", ["01"]),
        ("sub-01", ["01"]),
        ("01,02", ["01", "02"]),
        ("[01,02]", ["01", "02"]),
        ("10,11", ["10", "11"]),
        ("00", ["00"]),
        ("1", ["01"]),
        ("sub-02, 02", ["02"]),
    ],
)
def test_participant_label_as_text_and_as_monai_parses_it(cohort, text, expected):
    for value in (text, DefaultParseValue(text)):
        cases = find_flair_cases(cohort, participant_label=value)
        assert list_names(cases) == [f"sub-{label}_FLAIR" for label in expected]


@pytest.mark.parametrize(
    ("source", "label", "message"),
    [
        (".", "01,07", "has no sub-07; its labels are 00, 01"),
        (".", "03", r"no anat/\*_FLAIR.* of sub-03"),
        ("sub-01", "02", "of sub-02"),
        (".", "", "must name a participant"),
        ("sub-01/anat", "01", "not a BIDS data set"),
    ],
)
def test_invalid_participant_label(cohort, source, label, message):
    with pytest.raises(RelumenError, match=message):
        find_flair_cases(cohort / source, participant_label=label)


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_label_that_monai_parses_as_float(cohort, flair_bundle, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run", "--participant_label", "1e3"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    workflow = create_workflow(
        config_file=str(flair_bundle / "configs/inference.yaml"),
        logging_file=False,
        bundle_root=str(flair_bundle),
        dataset_dir=str(cohort),
        participant_label=DefaultParseValue("1e3"),
    )
    assert list_names(workflow.parser.get_parsed_content("dataset")) == ["sub-1e3_FLAIR"]


def test_command_line_labels_are_never_evaluated(cohort, tmp_path, capsys):
    arguments = ["flair", str(cohort), "-o", str(tmp_path / "out")]
    assert main([*arguments, "--participant-label", "01", "$1+1"]) == 1
    assert "no sub-$1+1" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_pet_metadata_is_inherited(dataset):
    dataset.add_images("sub-01/ses-a/pet/sub-01_ses-a_trc-w_run-1_pet.nii.gz")
    dataset.add_json("trc-w_pet.json", {"TracerName": "H2O", "FrameDuration": [1, 2]})
    dataset.add_json("trc-other_pet.json", {"TracerName": "PIB"})
    dataset.add_json("sub-01/ses-a/pet/sub-01_ses-a_run-2_pet.json", {"FrameDuration": [5, 6]})
    path = dataset.add_json("sub-01/sub-01_pet.json", {"FrameDuration": [10, 90]})
    path.write_text(path.read_text(), encoding="utf-8-sig")
    (case,) = find_mrpet_cases(dataset.root / "sub-01/ses-a")
    pet = case.read()["pet"]
    assert (pet.tracer, pet.durations_s.tolist(), pet.is_gated) == ("H2O", [10, 90], False)


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({}, "`FrameDuration` is missing"),
        ({"FrameDuration": [60]}, "`FrameDuration` has 1 values for 2 frames"),
        ({"FrameDuration": [60, -1]}, "`FrameDuration` must be > 0"),
        ({"FrameDuration": [1, 1], "FrameTimesStart": [0]}, "`FrameTimesStart` has 1 values"),
        ([], "pet.json: must hold a JSON object"),
    ],
)
def test_invalid_pet_sidecar(dataset, sidecar, message):
    dataset.add_images(PET)
    dataset.add_json("pet.json", sidecar)
    with pytest.raises(RelumenError, match=message):
        find_mrpet_cases(dataset.root)[0].read()


@pytest.mark.parametrize(
    ("extra_images", "angio_sidecar", "expected"),
    [
        ([], {"ManufacturersModelName": "Biograph_mMR"}, ["mr pet"]),
        ([], {"ManufacturersModelName": "Prisma"}, ["mr", "pet"]),
        (["sub-01/anat/sub-01_run-2_angio.nii"], {}, ["mr", "mr", "pet"]),
        (["sub-01/pet/sub-01_run-2_pet.nii"], {}, ["mr", "pet", "pet"]),
        (["sub-01/ses-b/pet/sub-01_ses-b_pet.nii"], {}, ["mr pet", "pet"]),
    ],
)
def test_angiogram_guides_pet_only_if_unambiguous(dataset, extra_images, angio_sidecar, expected):
    dataset.add_images(ANGIO, PET, *extra_images)
    dataset.add_json("angio.json", angio_sidecar)
    assert [" ".join(sorted(case.read())) for case in find_mrpet_cases(dataset.root)] == expected
