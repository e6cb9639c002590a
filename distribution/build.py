"""Build each bundle's zip and MONAI Deploy application, reproducibly to the byte."""

import argparse
import hashlib
import io
import json
import shutil
import tomllib
import zipfile
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import yaml

from relumen.bundle.monai_internals import BUNDLE_ROOT_EXPRESSION
from relumen.bundle.package_copy import read_package_files

ROOT = Path(__file__).resolve().parents[1]
MIN_LARGE_FILE_BYTES = 2**20
_REGULAR_FILE_MODE = 0o100644
_UNIX_SYSTEM = 3
_VERSION_KEYS = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
# The applications omit the packages for training, evaluation and MONAI's command line.
_NON_INFERENCE_PACKAGES = frozenset(
    {
        "alembic",
        "fire",
        "huggingface-hub",
        "mlflow-skinny",
        "pytorch-ignite",
        "safetensors",
        "sqlalchemy",
    }
)
_NON_INFERENCE_PACKAGES_BY_BUNDLE = {"hdngan_flair": {"simpleitk"}}

Files = dict[str, bytes]  # contents by relative path


def build_zoo_files(bundle_root: Path, metadata: dict[str, Any], url: str) -> Files:
    """Return the bundle's zip, and each large file under the name that `large_files.yml` gives."""
    stem = f"{bundle_root.name}_v{metadata['version']}"
    files = _read_files(bundle_root, "LICENSE", "configs/*", "models/*.pt")
    files |= _read_docs(bundle_root) | _read_package()
    for name in ("inference", "train"):
        files[f"configs/{name}.json"] = _convert_config_to_json(files[f"configs/{name}.yaml"])
    files["requirements.txt"] = _join_lines(_list_requirements(metadata))
    hosted_names = {
        name: f"{stem}_{Path(name).name}"
        for name, content in files.items()
        if len(content) > MIN_LARGE_FILE_BYTES
    }
    entries = [
        {
            "path": name,
            "url": f"{url.rstrip('/')}/{hosted_name}" if url else hosted_name,
            "hash_val": hashlib.sha256(files[name]).hexdigest(),
            "hash_type": "sha256",
        }
        for name, hosted_name in hosted_names.items()
    ]
    files["large_files.yml"] = yaml.safe_dump({"large_files": entries}, sort_keys=False).encode()
    files["SHA256SUMS"] = _format_checksums(files)
    large_files = {hosted_name: files[name] for name, hosted_name in hosted_names.items()}
    return {f"{stem}.zip": _create_zip(bundle_root.name, files), **large_files}


def build_application_files(bundle_root: Path, metadata: dict[str, Any]) -> Files:
    """Return the `app/` and `models/` directories of the bundle's Deploy application."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    application = _read_files(ROOT / "apps", "__main__.py")
    application |= _read_files(ROOT / "apps" / bundle_root.name, "*") | _read_package()
    excluded = _NON_INFERENCE_PACKAGES.union(
        _NON_INFERENCE_PACKAGES_BY_BUNDLE.get(bundle_root.name, ())
    )
    requirements = _list_requirements(metadata, excluded)
    requirements += project["optional-dependencies"]["deploy"]
    application["requirements.txt"] = _join_lines(requirements)
    model = _read_files(bundle_root, "LICENSE", "configs/*", "models/*.pt", "docs/data_license.txt")
    return _add_prefix("app", application) | _add_prefix(f"models/{bundle_root.name}", model)


def main() -> None:
    """Build all bundles into the output directory, and print the zips' paths."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="by default, dist/")
    parser.add_argument("--url", default="", help="where the large files will be hosted")
    parser.add_argument("--no-zips", action="store_true", help="build only the applications")
    options = parser.parse_args()
    zoo_files = Files()
    for metadata_path in sorted(ROOT.glob("bundles/*/configs/metadata.json")):
        bundle_root = metadata_path.parents[1]
        metadata = json.loads(metadata_path.read_bytes())
        if not options.no_zips:
            zoo_files |= build_zoo_files(bundle_root, metadata, options.url)
        application_directory = options.output / "apps" / bundle_root.name
        # An earlier build may contain modules that no longer exist.
        shutil.rmtree(application_directory / "app" / "relumen", ignore_errors=True)
        _write_files(application_directory, build_application_files(bundle_root, metadata))
    if zoo_files:
        _write_files(options.output, zoo_files | {"SHA256SUMS": _format_checksums(zoo_files)})
        print("\n".join(str(options.output / name) for name in zoo_files if name.endswith(".zip")))


def _read_files(directory: Path, *patterns: str) -> Files:
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _write_files(directory: Path, files: Files) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def _add_prefix(directory: str, files: Files) -> Files:
    return {f"{directory}/{name}": content for name, content in files.items()}


def _read_package() -> Files:
    return {f"relumen/{path.as_posix()}": content for path, content in read_package_files().items()}


def _read_docs(bundle_root: Path) -> Files:
    """Return the model card, and the manual that it links to."""
    files = _read_files(bundle_root, "docs/*")
    files["docs/README.md"] = files["docs/README.md"].replace(b"../../../docs/", b"manual/")
    return files | _add_prefix("docs/manual", _read_files(ROOT / "docs", "**/*.*"))


def _list_requirements(metadata: dict[str, Any], excluded: Container[str] = ()) -> list[str]:
    versions = {name: metadata[key] for name, key in _VERSION_KEYS.items()}
    versions |= metadata["required_packages_version"]
    return [f"{name}=={version}" for name, version in versions.items() if name not in excluded]


def _join_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _format_checksums(files: Files) -> bytes:
    return _join_lines(
        f"{hashlib.sha256(files[name]).hexdigest()}  {name}" for name in sorted(files)
    )


def _convert_config_to_json(config_yaml: bytes) -> bytes:
    """Convert a config for `monai.bundle.load`, which runs it from any working directory."""
    config = yaml.safe_load(config_yaml)
    config["bundle_root"] = BUNDLE_ROOT_EXPRESSION
    config["imports"].append("$import inspect")
    return _join_lines([json.dumps(config, indent=2)])


def _create_zip(directory: str, files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(f"{directory}/{name}")  # with the default date, 1980
            entry.external_attr = _REGULAR_FILE_MODE << 16
            entry.create_system = _UNIX_SYSTEM
            archive.writestr(entry, files[name], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


if __name__ == "__main__":
    main()
