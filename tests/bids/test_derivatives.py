import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest

import relumen
from relumen.bundle.loader import find_bundle_root
from relumen.cli.entry_point import main
from relumen.errors import RelumenError
from relumen.flair.inference.cases import find_flair_cases
from relumen.inference.runner import CaseResult, InferenceRunner
from relumen.io.nifti import read_nifti
from relumen.mrpet.inference.cases import find_mrpet_cases
from relumen.reporting.batch_index import IndexColumn

FLAIR = "sub-01/anat/sub-01_FLAIR.nii.gz"
DENOISED = "sub-01/anat/sub-01_desc-denoised_FLAIR.nii.gz"
NOISE = "sub-01/anat/sub-01_desc-noise_FLAIR.nii.gz"
ANGIO = "sub-01/anat/sub-01_angio.nii.gz"
PET = "sub-01/pet/sub-01_pet.nii.gz"


class CopyingRunner(InferenceRunner):
    """Writes copies of the input as results, to test publishing without running a network."""

    def process(self, case, directory):
        self.processed_names.append(case.name)
        for name in self.result_names:
            shutil.copyfile(case.bids_images[-1].path, directory / f"{case.name}_{name}.nii.gz")
        return CaseResult({"value": 1234}, [], lambda warnings: "report")


@pytest.fixture
def run_copy(dataset, smooth_predictor):
    """Run a `CopyingRunner`, and return the names of the cases that it did not skip."""

    def run(output, *result_names, bundle="hdngan_flair", source=dataset.root, columns=()):
        find_cases = find_flair_cases if bundle == "hdngan_flair" else find_mrpet_cases
        runner = CopyingRunner(
            find_cases(source), smooth_predictor, output, find_bundle_root(bundle)
        )
        runner.result_names = result_names or ("denoised",)
        runner.provenance["settings"] = {"results": runner.result_names}
        runner.processed_names = []
        runner.index_columns = columns
        runner.run()
        return runner.processed_names

    return run


def read_sidecar(image_path):
    return json.loads(Path(str(image_path).replace(".nii.gz", ".json")).read_bytes())


def read_index(output):
    with (output / "cases.csv").open(encoding="utf-8-sig") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_images(output):
    return sorted(path.name for path in output.glob("sub-*/**/*.nii.gz"))


def list_validator_errors(directory, cache_directory):
    """Run the official validator as its entry point does, but without permission for a network."""
    from bids_validator_deno import __file__ as package_file
    from deno import find_deno_bin

    command = [find_deno_bin(), "run", "--allow-read", "--allow-env", "--allow-write", "--deny-net"]
    command += ["--allow-run=git", Path(package_file).with_name("bids-validator.js")]
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(cache_directory)}
    process = subprocess.run(
        [*command, "--json", directory], env=environment, capture_output=True, check=False
    )
    assert process.stdout, process.stderr
    issues = json.loads(process.stdout)["issues"]["issues"]
    return [(item["code"], item.get("location")) for item in issues if item["severity"] == "error"]


def test_both_bundles_write_one_valid_data_set(dataset, run_copy, default_predictor, tmp_path):
    session = "sub-01/ses-a/{}/sub-01_ses-a_{}.nii.gz".format
    dataset.add_images(
        session("anat", "acq-3d_run-1_FLAIR"),
        session("anat", "angio"),
        session("pet", "trc-FDG_pet"),
        "sub-02/ses-a/anat/sub-02_ses-a_FLAIR.nii",
        "sub-03/ses-a/anat/sub-03_ses-a_FLAIR.nii.gz",
        "sub-03/ses-a/anat/sub-03_ses-a_run-2_FLAIR.nii.gz",
        "sub-03/ses-a/anat/sub-03_ses-a_angio.nii.gz",
    )
    mr_metadata = {"NonlinearGradientCorrection": True, "EchoTime": 0.1, "SliceThickness": 1.2}
    dataset.add_json("angio.json", mr_metadata)
    dataset.add_json("FLAIR.json", mr_metadata | {"InstitutionName": "Universität"})
    flair_path = dataset.root / session("anat", "acq-3d_run-1_FLAIR")
    dataset.add_json(
        "sub-01/ses-a/anat/sub-01_ses-a_acq-3d_run-1_FLAIR.json",
        {"EchoTime": 0.39, "IntendedFor": f"bids::{session('pet', 'trc-FDG_pet')}"},
    )
    dataset.add_json("sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_pet.json", {"FrameDuration": [60, 240]})
    source_files = read_files(dataset.root)
    output = dataset.root / "derivatives/relumen"

    paths = [str(dataset.root), "-o", str(output)]
    assert main(["flair", *paths, "--participant-label", "01", "sub-02"]) == 0
    assert main(["mrpet", *paths, "--participant-label", "01", "--mra-upscale", "2"]) == 0
    run_copy(output, "denoised", "noise", "unknown", source=dataset.root / "sub-03")
    run_copy(output, "mra", "vessels", bundle="mrpet_vascular", source=dataset.root / "sub-03")

    assert {name for name in list_images(output) if "noise_" not in name or "sub-03" in name} == {
        "sub-01_ses-a_acq-3d_run-1_desc-denoised_FLAIR.nii.gz",
        "sub-01_ses-a_desc-denoised_angio.nii.gz",
        "sub-01_ses-a_trc-FDG_desc-denoised_pet.nii.gz",
        "sub-02_ses-a_desc-denoised_FLAIR.nii.gz",
        "sub-03_ses-a_desc-denoised_FLAIR.nii.gz",
        "sub-03_ses-a_desc-noise_FLAIR.nii.gz",
        "sub-03_ses-a_run-2_desc-denoised_FLAIR.nii.gz",
        "sub-03_ses-a_run-2_desc-noise_FLAIR.nii.gz",
        "sub-03_ses-a_desc-denoised_angio.nii.gz",
        "sub-03_ses-a_desc-vessels_mask.nii.gz",
    }
    assert source_files.items() <= read_files(dataset.root).items()

    denoised_path = output / session("anat", "acq-3d_run-1_desc-denoised_FLAIR")
    source, denoised = nibabel.load(flair_path), nibabel.load(denoised_path)
    expected = default_predictor(read_nifti(flair_path)).numpy()
    np.testing.assert_allclose(denoised.get_fdata(), expected, atol=1e-3)
    np.testing.assert_array_equal(denoised.affine, source.affine)
    sidecar = read_sidecar(denoised_path)
    assert (sidecar["EchoTime"], sidecar["InstitutionName"]) == (0.39, "Universität")
    assert sidecar["SliceThickness"] == 1.2
    assert "IntendedFor" not in sidecar
    assert "SliceThickness" not in read_sidecar(output / session("anat", "desc-denoised_angio"))
    pet_sidecar = read_sidecar(output / session("pet", "trc-FDG_desc-denoised_pet"))
    assert (pet_sidecar["Units"], pet_sidecar["FrameDuration"]) == ("kBq/mL", [60, 240])
    assert pet_sidecar["Sources"] == [
        f"bids:source:{session('pet', 'trc-FDG_pet')}",
        f"bids:source:{session('anat', 'angio')}",
    ]
    description = json.loads((output / "dataset_description.json").read_bytes())
    assert description["DatasetType"] == "derivative"
    assert description["GeneratedBy"] == [{"Name": "relumen", "Version": relumen.__version__}]
    assert description["DatasetLinks"] == {"source": "../.."}

    rows = read_index(output)
    assert len(rows) == 6
    assert rows["sub-01_ses-a_trc-FDG_pet"]["pet_unit"] == "kBq/mL"
    for row in rows.values():
        assert (output / row["report"]).is_file()
        assert row["report"] in (output / "index.html").read_text(encoding="utf-8")

    # The one expected error shows that the validator checks the files.
    control_name = "sub-02/ses-a/anat/sub-02_ses-a_denoised.nii.gz"
    shutil.copy(denoised_path, output / control_name)
    errors = list_validator_errors(output, tmp_path / "deno")
    assert errors == [("NOT_INCLUDED", f"/{control_name}")]


def test_resumed_run_restores_tree_and_follows_sidecars(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR, "sub-02/anat/sub-02_FLAIR.nii.gz")
    output = tmp_path / "out"
    assert len(run_copy(output)) == 2
    files = read_files(output)
    shutil.rmtree(output / "sub-01")
    (output / "sub-02/anat/sub-02_desc-denoised_FLAIR.json").unlink()
    assert run_copy(output) == []
    assert read_files(output) == files
    for echo_time in (0.1, 0.2):
        dataset.add_json("sub-01/sub-01_FLAIR.json", {"EchoTime": echo_time})
        assert run_copy(output) == ["sub-01_FLAIR"]
        assert read_sidecar(output / DENOISED)["EchoTime"] == echo_time
    dataset.add_images(FLAIR)
    run_copy(output)
    assert (output / DENOISED).read_bytes() == (dataset.root / FLAIR).read_bytes()


def test_invalid_sidecar_fails_only_its_case(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR, "sub-02/anat/sub-02_FLAIR.nii.gz")
    (dataset.root / "sub-01/sub-01_FLAIR.json").write_text("{")
    with pytest.raises(
        RelumenError, match=r"1 of 2 cases failed.*sub-01_FLAIR.json: is not a JSON"
    ):
        run_copy(tmp_path / "out")
    assert list_images(tmp_path / "out") == ["sub-02_desc-denoised_FLAIR.nii.gz"]
    row = read_index(tmp_path / "out")["sub-01_FLAIR"]
    assert row["status"] == "failed"
    assert str(dataset.root) not in row["warnings"]


def test_stale_images_are_removed_and_modified_images_are_kept(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR)
    output = tmp_path / "out"
    run_copy(output, "denoised", "noise")
    run_copy(output, "denoised")
    assert not list(output.glob("sub-01/anat/*desc-noise*"))

    run_copy(output, "denoised", "noise")
    (output / NOISE).write_bytes(b"edited")
    run_copy(output, "denoised")
    (output / DENOISED).write_bytes(b"edited")
    run_copy(output, "denoised")
    dataset.add_images(FLAIR)
    with pytest.raises(RelumenError, match=r"desc-denoised_FLAIR.nii.gz: was modified"):
        run_copy(output, "denoised")
    assert (output / NOISE).read_bytes() == (output / DENOISED).read_bytes() == b"edited"


def test_failed_copy_keeps_published_files(dataset, run_copy, tmp_path, monkeypatch):
    dataset.add_images(FLAIR)
    output = tmp_path / "out"
    run_copy(output)
    files = read_files(output / "sub-01")
    dataset.add_images(FLAIR)
    copy_file = shutil.copyfile

    def copy_until_disk_is_full(source, target):
        copy_file(source, target)
        if "desc-" in target.name:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_until_disk_is_full)
        with pytest.raises(RelumenError, match="No space left"):
            run_copy(output)
    assert read_files(output / "sub-01") == files
    assert run_copy(output) == []
    assert (output / DENOISED).read_bytes() == (dataset.root / FLAIR).read_bytes()


def test_users_top_level_edits_are_kept(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR)
    output = tmp_path / "out"
    run_copy(output)
    path = output / "dataset_description.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"Name": "A", "Authors": ["B"]}))
    (output / ".bidsignore").write_text("notes.txt")
    (output / "README").rename(output / "README.md")
    run_copy(output)
    description = json.loads(path.read_bytes())
    assert (description["Name"], description["Authors"]) == ("A", ["B"])
    assert (output / ".bidsignore").read_text().splitlines()[:2] == ["notes.txt", "/reports"]
    assert not (output / "README").exists()


def test_index_keeps_other_bundle_and_drops_superseded_case(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR, ANGIO)
    output = tmp_path / "out"
    run_copy(output, columns=[IndexColumn("value", "FLAIR column")])
    run_copy(output, "mra", bundle="mrpet_vascular")
    assert set(read_index(output)) == {"sub-01_FLAIR", "sub-01_angio"}
    assert "FLAIR column" in (output / "index.html").read_text(encoding="utf-8")
    dataset.add_images(PET)
    run_copy(output, "mra", "pet", bundle="mrpet_vascular")
    assert set(read_index(output)) == {"sub-01_FLAIR", "sub-01_pet"}


def test_other_data_sets_are_rejected_as_output(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR)
    other = type(dataset)(tmp_path / "raw")
    other.add_images("sub-02/anat/sub-02_FLAIR.nii.gz")
    run_copy(tmp_path / "other_results", source=other.root)
    dataset.add_json(
        "derivatives/fmriprep/dataset_description.json",
        {"DatasetType": "derivative", "GeneratedBy": [{"Name": "fMRIPrep"}]},
    )
    (tmp_path / "link").symlink_to(dataset.root)
    (tmp_path / "undescribed/sub-01").mkdir(parents=True)
    files = read_files(tmp_path)
    for output, message in {
        dataset.root: "is the input data set",
        tmp_path / "link": "is the input data set",
        dataset.root / "sub-01": "not in its derivatives directory",
        dataset.root / "derivatives/fmriprep": "derivatives of fMRIPrep",
        other.root: "Relumen did not generate",
        tmp_path / "undescribed": r"holds sub-\* directories",
        tmp_path / "other_results": "derivatives of another data set",
    }.items():
        with pytest.raises(RelumenError, match=message):
            run_copy(output)
    assert read_files(tmp_path) == files


def test_moved_data_set_resumes(dataset, run_copy, tmp_path):
    dataset.add_images(FLAIR)
    run_copy(tmp_path / "out")
    moved_root = dataset.root.rename(tmp_path / "moved")
    assert run_copy(tmp_path / "out", source=moved_root) == []
    description = json.loads((tmp_path / "out/dataset_description.json").read_bytes())
    assert description["DatasetLinks"]["source"] == moved_root.as_uri()
