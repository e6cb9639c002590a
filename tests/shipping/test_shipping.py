"""The zips, the wheel and the Deploy applications, installed and run outside the checkout.

These tests are in one module so that one xdist worker runs them all, in one environment.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from dicom_files import IDENTIFIERS, read_derived, write_flair
from packaging.requirements import Requirement

COMMANDS_BY_BUNDLE = {"hdngan_flair": "flair", "4dflow_wgan": "flow", "mrpet_vascular": "mrpet"}
TEST_DIRECTORY = Path(__file__).parent


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def verify_checksums(directory):
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=directory, check=True)


def parse_package_names(requirements):
    return {Requirement(requirement).name for requirement in requirements}


def assert_package_is_complete(package_directory, source_paths):
    package_paths = [
        path.relative_to("common/relumen")
        for path in source_paths
        if path.is_relative_to("common/relumen")
    ]
    assert {".py", ".pyi", ".html", ".yaml"} <= {path.suffix for path in package_paths}
    assert [path for path in package_paths if not (package_directory / path).is_file()] == []


def assert_equal_series(actual_directories, expected_output_directory):
    expected_directories = sorted(expected_output_directory.glob("*/*/"))
    assert expected_directories
    for actual, expected in zip(sorted(actual_directories), expected_directories, strict=True):
        assert actual.name == expected.name
        np.testing.assert_array_equal(read_derived(actual)[0], read_derived(expected)[0])


@pytest.fixture(scope="module")
def bundle_requirements(bundles_directory):
    paths = bundles_directory.glob("*/requirements.txt")
    return sorted({line for path in paths for line in path.read_text().split()})


@pytest.fixture(scope="module")
def expected_directory(
    environment, bundle_requirements, bundles_directory, study_directory, tmp_path_factory
):
    """The outputs of `python -m monai.bundle run` in each extracted zip."""
    directory = tmp_path_factory.mktemp("expected")
    environment.sync_packages(*bundle_requirements)
    command = ["-m", "monai.bundle", "run", "--config_file", "configs/inference.yaml"]
    command += ["--dataset_dir", study_directory, "--output_dir"]
    environment.run_forked(
        [(bundles_directory / name, [*command, directory / name]) for name in COMMANDS_BY_BUNDLE]
    )
    return directory


def test_build_is_reproducible(checkout, dist_directory, tmp_path):
    subprocess.run([checkout / "scripts/build", "--output", tmp_path], check=True)
    assert (tmp_path / "SHA256SUMS").read_text() == (dist_directory / "SHA256SUMS").read_text()
    verify_checksums(tmp_path)


@pytest.mark.parametrize("name", COMMANDS_BY_BUNDLE)
def test_zip_has_checksums_large_files_and_model_card(dist_directory, bundles_directory, name):
    root = bundles_directory / name
    verify_checksums(root)
    large_files = yaml.safe_load((root / "large_files.yml").read_text())["large_files"]
    assert "models/model.pt" in [entry["path"] for entry in large_files]
    for entry in large_files:
        assert compute_sha256(root / entry["path"]) == entry["hash_val"]
        assert compute_sha256(dist_directory / entry["url"]) == entry["hash_val"]
    links = re.findall(r"\]\(([^)#]+)", (root / "docs/README.md").read_text())
    assert "example.png" in links and all((root / "docs" / link).is_file() for link in links)


@pytest.mark.parametrize("name", COMMANDS_BY_BUNDLE)
def test_zip_and_application_contain_all_package_files(
    dist_directory, bundles_directory, source_paths, name
):
    assert_package_is_complete(bundles_directory / name / "relumen", source_paths)
    assert_package_is_complete(dist_directory / "apps" / name / "app/relumen", source_paths)


def test_bundles_pin_exactly_the_declared_dependencies(project_metadata, bundle_requirements):
    expected = parse_package_names(project_metadata["dependencies"])
    assert parse_package_names(bundle_requirements) == expected


def test_zoo_checks_inference_and_training_pass_in_one_process(
    environment,
    bundle_requirements,
    dist_directory,
    study_directory,
    clean_scan_directory,
    flow_pair_directory,
    stroke_cohort,
    tmp_path,
):
    environment.sync_packages(*bundle_requirements, "jsonschema")
    result = environment.run("python", "-c", "import relumen", expect_success=False)
    assert "No module named 'relumen'" in result.stderr
    schema_path = Path(os.environ.get("RELUMEN_DATA", ""), "monai/meta_schema_20240725.json")
    datasets = {
        "hdngan_flair": (study_directory, clean_scan_directory),
        "4dflow_wgan": (study_directory, flow_pair_directory),
        "mrpet_vascular": (stroke_cohort / "test/test001", stroke_cohort),
    }
    environment.run(
        "python",
        TEST_DIRECTORY / "run_zoo_checks.py",
        dist_directory,
        schema_path if schema_path.is_file() else "",
        json.dumps(datasets, default=str),
        cwd=tmp_path,
    )
    for name in COMMANDS_BY_BUNDLE:
        assert list(tmp_path.glob(f"inference/{name}/*/*_report.html"))
        assert (tmp_path / f"train/{name}/models/model.pt").is_file()


def test_bundle_with_different_package_code_is_rejected(
    environment, bundle_requirements, bundles_directory, tmp_path
):
    environment.sync_packages(*bundle_requirements)
    modified_root = shutil.copytree(bundles_directory / "hdngan_flair", tmp_path / "hdngan_flair")
    (modified_root / "relumen/errors.py").write_text("# another version")
    code = "from monai.bundle import load; "
    code += f"load('4dflow_wgan', bundle_dir='{bundles_directory}'); "
    code += f"load('hdngan_flair', bundle_dir='{tmp_path}')"
    result = environment.run("python", "-c", code, expect_success=False)
    assert "is another version" in result.stderr


def install_from_wheel(environment, source_directory, _):
    build = [sys.executable, "-m", "uv", "build", "--wheel", "--python", environment.directory]
    environment.run(*build, source_directory)
    environment.sync_packages(*source_directory.glob("dist/*.whl"))


def install_from_git_url(environment, source_directory, dependencies):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=all"]):
        subprocess.run([*git, *arguments], cwd=source_directory, check=True, capture_output=True)
    environment.sync_packages(*dependencies)
    pip = [sys.executable, "-m", "pip", "--python", environment.directory]
    environment.run(*pip, "install", "--no-compile", f"git+{source_directory.as_uri()}")


@pytest.mark.parametrize("install_package", [install_from_wheel, install_from_git_url])
def test_installed_package_runs_all_commands(
    environment,
    project_metadata,
    source_copy,
    source_paths,
    study_directory,
    expected_directory,
    tmp_path,
    install_package,
):
    install_package(environment, source_copy, project_metadata["dependencies"])
    shutil.rmtree(source_copy)
    (package_directory,) = environment.directory.glob("lib/*/site-packages/relumen")
    assert_package_is_complete(package_directory, source_paths)
    installed = environment.run_uv_pip("freeze").stdout
    assert "monai==" in installed
    assert not re.search("(?m)^(bm4d|lbmpy|vtk|holoscan|monai-deploy|gudhi|pyjpegls)", installed)
    assert environment.run("relumen", "--version").stdout.startswith("relumen ")

    script = environment.directory / "bin/relumen"
    environment.run_forked(
        [
            (tmp_path, [script, command, study_directory, "-o", name])
            for name, command in COMMANDS_BY_BUNDLE.items()
        ]
    )

    for name in COMMANDS_BY_BUNDLE:
        assert_equal_series(tmp_path.glob(f"{name}/*/*/"), expected_directory / name)
        assert list(tmp_path.glob(f"{name}/*/*_report.html"))


@pytest.mark.parametrize("name", COMMANDS_BY_BUNDLE)
def test_application_runs_from_its_build_context(
    environment, checkout, dist_directory, study_directory, expected_directory, tmp_path, name
):
    requirements_path = dist_directory / "apps" / name / "app/requirements.txt"
    environment.sync_packages("--requirements", requirements_path)
    assert not re.search("mlflow|ignite|huggingface", environment.run_uv_pip("freeze").stdout)
    shutil.copy(TEST_DIRECTORY / "mock_docker.py", tmp_path / "sitecustomize.py")
    images = {"base-images": {"dgpu": "base"}, "build-images": {"dgpu": {}, "igpu": {}, "cpu": {}}}
    versions = {"wheel-version": "4.2.0", "debian-version": "4.2.0"}
    (tmp_path / "artifacts.json").write_text(json.dumps({"4.2.0": {"holoscan": images | versions}}))
    context = tmp_path / "context"
    environment.run(
        checkout / "scripts/package",
        name,
        *("--source", tmp_path / "artifacts.json", "--build-cache", tmp_path / "cache"),
        DEPLOY_VENV=environment.directory,
        PYTHONPATH=tmp_path,
        BUILD_CONTEXT_DIRECTORY=context,
    )

    app_manifest = json.loads((context / "map/app.json").read_text())
    package_manifest = json.loads((context / "map/pkg.json").read_text())
    metadata = json.loads((context / f"models/{name}/configs/metadata.json").read_text())
    assert app_manifest["version"] == package_manifest["version"] == metadata["version"]
    assert json.loads(app_manifest["command"]) == ["python3", "/opt/holoscan/app"]
    assert package_manifest["models"] == {name: f"/opt/holoscan/models/{name}"}
    copied_paths = re.findall(r"(?m)^COPY (\./\S+)", (context / "Dockerfile").read_text())
    assert {"./app", "./models"} <= set(copied_paths)
    assert all((context / path).exists() for path in copied_paths)
    assert all("==" in line for line in (context / "pip/requirements.txt").read_text().split())

    result = environment.run(
        "python",
        context / "app",
        HOLOSCAN_INPUT_PATH=study_directory,
        HOLOSCAN_OUTPUT_PATH=tmp_path / "output",
        HOLOSCAN_MODEL_PATH=context / "models",
        HOLOSCAN_CONFIG_PATH=context / "app.config",
    )
    assert_equal_series((tmp_path / "output").iterdir(), expected_directory / name)
    assert not [value for value in IDENTIFIERS if value in result.stdout + result.stderr]


def test_application_rejects_ambiguous_study(environment, dist_directory, tmp_path):
    directory = dist_directory / "apps/hdngan_flair"
    environment.sync_packages("--requirements", directory / "app/requirements.txt")
    for series_number in (5, 6):
        write_flair(tmp_path / "input", series_number)
    options = ["-i", tmp_path / "input", "-o", tmp_path / "output", "-m", directory / "models"]
    result = environment.run("python", directory / "app", *options, expect_success=False)
    assert "must choose one case, but choose 2" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("output/*"))
