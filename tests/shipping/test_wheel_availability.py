"""The default dependencies install without a compiler on every supported platform."""

import json
import os
import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

PYTHON_VERSIONS = ["3.12", "3.13", "3.14"]
PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
]
MIN_MACOS_VERSION = "14.0"  # that of PyTorch's wheels


def resolve_wheels(requirements, platform, python_version):
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--only-binary", ":all:"]
    command += ["--python", sys.executable, "--python-version", python_version]
    return subprocess.run(
        [*command, "--python-platform", platform],
        input="\n".join(requirements),
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": MIN_MACOS_VERSION},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def pinned_requirements(checkout):
    """The bundles' pins, which prevent the resolver from falling back to old releases."""
    pins = set()
    for path in checkout.glob("bundles/*/configs/metadata.json"):
        metadata = json.loads(path.read_text())
        versions = metadata["required_packages_version"] | {
            "monai": metadata["monai_version"],
            "numpy": metadata["numpy_version"],
            "torch": metadata["pytorch_version"],
        }
        pins |= {f"{name}=={version}" for name, version in versions.items()}
    return sorted(pins)


def test_all_supported_python_versions_are_tested(project_metadata):
    supported = SpecifierSet(project_metadata["requires-python"])
    assert list(supported.filter(f"3.{minor}" for minor in range(100))) == PYTHON_VERSIONS


@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_default_dependencies_resolve_to_wheels(
    project_metadata, pinned_requirements, platform, python_version
):
    requirements = project_metadata["dependencies"] + pinned_requirements
    result = resolve_wheels(requirements, platform, python_version)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("requirement", "platform", "python_version"),
    [("gudhi==3.13.0", PLATFORMS[1], "3.13"), ("pyjpegls==1.5.1", PLATFORMS[0], "3.14")],
)
def test_resolution_fails_without_a_matching_wheel(requirement, platform, python_version):
    assert resolve_wheels([requirement], PLATFORMS[0], "3.13").returncode == 0
    result = resolve_wheels([requirement], platform, python_version)
    assert result.returncode != 0 and "wheels" in result.stderr
