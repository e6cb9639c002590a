"""The build outputs, and a virtual environment outside the checkout. Requires a package index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pydicom
import pytest
from dicom_files import write_study

ROOT = Path(__file__).parents[2]
# The oldest supported version, which MONAI Deploy's images use. Other tests run on the newest.
PYTHON = os.environ.get("DEPLOY_PYTHON", "python3.12")
# Without cached bytecode, each process would recompile torch.
EXCLUDED_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


@dataclass
class VirtualEnvironment:
    directory: Path

    def run(self, program, *arguments, cwd=None, expect_success=True, **variables):
        """Run `program`, which is an absolute path or a name in the environment's bin/."""
        inherited = {k: v for k, v in os.environ.items() if k not in EXCLUDED_VARIABLES}
        result = subprocess.run(
            [self.directory / "bin" / program, *map(str, arguments)],
            cwd=cwd or self.directory,
            env=inherited | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
        )
        output = result.stdout[-3000:] + result.stderr[-6000:]
        assert (result.returncode == 0) == expect_success, output
        return result

    def run_forked(self, commands):
        """Run each (working directory, arguments of `python`) in its own forked process."""
        script = Path(__file__).with_name("run_forked.py")
        self.run("python", script, json.dumps(commands, default=str))

    def run_uv_pip(self, *arguments):
        return self.run(sys.executable, "-m", "uv", "pip", *arguments, "--python", self.directory)

    def sync_packages(self, *requirements):
        """Install `requirements` with their dependencies, and uninstall all other packages."""
        self.run_uv_pip("install", "--exact", *requirements)


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """The one environment of all tests, each of which calls `sync_packages` first.

    Packages that consecutive tests share keep their bytecode, so torch is compiled only once.
    """
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", directory], check=True)
    return VirtualEnvironment(directory)


@pytest.fixture(scope="session")
def checkout():
    return ROOT


@pytest.fixture(scope="session")
def project_metadata():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="session")
def source_paths():
    """The relative paths of the working tree's files, committed or not, except ignored ones."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [Path(name) for name in names if (ROOT / name).is_file()]


@pytest.fixture
def source_copy(source_paths, tmp_path):
    directory = tmp_path / "source"
    for path in source_paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, directory / path)
    return directory


@pytest.fixture(scope="session")
def dist_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    command = [sys.executable, ROOT / "distribution/build.py", "--output", directory]
    subprocess.run(command, check=True)
    return directory


@pytest.fixture(scope="session")
def bundles_directory(dist_directory, tmp_path_factory):
    """The directory into which all zips are extracted."""
    directory = tmp_path_factory.mktemp("bundles")
    for path in dist_directory.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(directory)
    return directory


@pytest.fixture(scope="session")
def study_directory(tmp_path_factory):
    """A DICOM study for all bundles. Its FLAIR is JPEG-LS, to test the installed decoders."""
    directory = write_study(tmp_path_factory.mktemp("study"))
    flair_paths = [path for path in (directory / "flair").rglob("*") if path.is_file()]
    assert flair_paths
    for path in flair_paths:
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.JPEGLSLossless, generate_instance_uid=False)
        dataset.save_as(path)
    return directory
