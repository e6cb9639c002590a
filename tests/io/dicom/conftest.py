import shutil
import subprocess

import nibabel
import pytest


def run_program(program, *arguments):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")
    return subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace")


@pytest.fixture
def dcm2niix(tmp_path_factory):
    def convert(directory):
        output_directory = tmp_path_factory.mktemp("dcm2niix")
        run_program("dcm2niix", "-f", "image", "-o", output_directory, directory).check_returncode()
        (path,) = output_directory.glob("*.nii")
        return nibabel.as_closest_canonical(nibabel.load(path))

    return convert


@pytest.fixture
def dciodvfy():
    def list_errors(path):
        report = run_program("dciodvfy", path).stderr.splitlines()
        assert {"MRImage", "PETImage"} & set(report)
        return [line for line in report if line.startswith("Error")]

    return list_errors
