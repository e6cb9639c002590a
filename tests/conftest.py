import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from monai.bundle import ConfigWorkflow
from pet_ball import Ball
from scipy.spatial.transform import Rotation

import relumen
from relumen.bundle.loader import find_bundle_root
from relumen.data.sinogram import Scanner, Segment
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.simulation.phantom import generate_phantom
from relumen.flow.data.discovery import find_pairs
from relumen.flow.evaluation.samples import iterate_evaluation_samples
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.flows import sample_analytic_flow
from relumen.flow.simulation.pairs import open_pair_writer
from relumen.flow.simulation.shapes import sample_bifurcation
from relumen.flow.simulation.voxelisation import SamplingGrid, voxelise_flow
from relumen.io.nifti import write_nifti
from relumen.mrpet.simulation.cohort.writer import generate_cohort

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--shipping", action="store_true", help="also test in new environments")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "shipping" and not config.option.shipping else None


def pytest_collection_modifyitems(items):
    """Start the slow shipping tests first, so that the other workers run the rest in parallel."""
    items.sort(key=lambda item: item.path.parent.name != "shipping")


@pytest.fixture(scope="session")
def public_data():
    directory = Path(os.environ.get("RELUMEN_DATA", ""))
    if "RELUMEN_DATA" not in os.environ or not directory.is_dir():
        pytest.skip("RELUMEN_DATA does not name the directory of public scans")
    return directory


@pytest.fixture(scope="session")
def brain_data(public_data):
    return public_data / "brain"


@pytest.fixture(scope="session")
def flair_phantom():
    return generate_phantom((56, 64, 52), seed=100, lesion_count=6)


@pytest.fixture(scope="session")
def noisy_flair_phantom(flair_phantom):
    return add_seeded_noise(flair_phantom, "head", 0.1)


@pytest.fixture(scope="session")
def oblique_affine():
    """An oblique, left-handed affine with anisotropic spacing and permuted axes."""
    affine = np.eye(4)
    rotation = Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix()
    affine[:3, :3] = rotation @ np.array([[0, 0, -1.3], [-0.9, 0, 0], [0, -1.1, 0]])
    affine[:3, 3] = [31, -12, 7]
    return affine


@pytest.fixture(scope="session")
def flair_bundle():
    return find_bundle_root("hdngan_flair")


@pytest.fixture(scope="session")
def smooth_predictor():
    return relumen.load("hdngan_flair", weights="smooth")


@pytest.fixture(scope="session")
def default_predictor():
    return relumen.load("hdngan_flair")


@pytest.fixture(scope="session")
def clean_scan_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean")
    for index in range(3):
        scan = generate_phantom((40, 44, 40), seed=200 + index)
        write_nifti(
            directory / f"s{index}" / "flair.nii.gz", scan.to_meta_tensor(300 * scan.reference)
        )
        write_nifti(
            directory / f"s{index}" / "flair_lesions.nii.gz", scan.to_meta_tensor(scan.lesions)
        )
    return directory


@pytest.fixture(scope="session")
def flow_bundle():
    return find_bundle_root("4dflow_wgan")


@pytest.fixture(scope="session")
def flow_predictor():
    return relumen.load("4dflow_wgan")


@pytest.fixture(scope="session")
def artery_flow():
    """A bifurcation at peak systole and in diastole: velocity in m/s, and the lumen fraction."""
    rng = np.random.default_rng(5)
    flow = sample_analytic_flow(sample_bifurcation(rng, generations=1), rng, radius=6)
    velocity, lumen = voxelise_flow(
        flow, [1, 6], SamplingGrid(np.eye(3), np.ones(3), max_size=64), rng
    )
    return velocity / velocity.norm(dim=1).max(), lumen


@pytest.fixture(scope="session")
def artery_pair(tmp_path_factory, artery_flow):
    directory = tmp_path_factory.mktemp("artery")
    velocity, lumen = artery_flow
    simulator = PaperAcquisitionSimulator(((10, 12),))
    with open_pair_writer(
        directory / "artery", 2, np.diag([0.5, 0.5, 0.5, 1]), simulator
    ) as write_frame:
        for frame, field in enumerate(velocity):
            write_frame(frame, field.numpy(), lumen.numpy())
    return find_pairs(directory)[0]


@pytest.fixture(scope="session")
def flow_pair_directory(tmp_path_factory, artery_pair):
    """One subject with a stored scan, and one with only the high-resolution reference."""
    directory = tmp_path_factory.mktemp("subjects")
    shutil.copytree(artery_pair.reference_path.parent, directory / "paired")
    (directory / "alone").mkdir()
    shutil.copy(artery_pair.reference_path, directory / "alone")
    return directory


@pytest.fixture(scope="session")
def systole_sample(artery_pair):
    return next(iterate_evaluation_samples(artery_pair))


@pytest.fixture(scope="session")
def run_bundle_process():
    def run_process(bundle, source, output_directory, *options):
        paths = ["--dataset_dir", source, "--output_dir", output_directory]
        command = [sys.executable, "-m", "monai.bundle", "run", *paths, *options]
        command += ["--config_file", "configs/inference.yaml"]
        return subprocess.run(command, cwd=bundle, capture_output=True, text=True, check=False)

    return run_process


@pytest.fixture(scope="session")
def stroke_cohort(tmp_path_factory):
    """Generated subjects with 3 mm voxels. The test subjects also have raw data."""
    directory = tmp_path_factory.mktemp("stroke")
    generate_cohort(directory, train=2, validation=1, test=0, voxel_mm=3)
    generate_cohort(directory, train=0, validation=0, test=2, voxel_mm=3, raw=True, acceleration=4)
    return directory


@pytest.fixture(scope="session")
def mrpet_predictor():
    return relumen.load("mrpet_vascular")


@pytest.fixture
def run_mrpet(run_configs):
    return partial(run_configs, find_bundle_root("mrpet_vascular"))


@pytest.fixture
def run_flair(run_configs, flair_bundle):
    return partial(run_configs, flair_bundle)


@pytest.fixture
def run_flow(run_configs, flow_bundle):
    return partial(run_configs, flow_bundle)


@pytest.fixture
def run_configs(monkeypatch):
    """A function that is equivalent to `python -m monai.bundle run`, in this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_workflow(bundle, *configs, **overrides):
        files = [str(bundle / "configs" / f"{name}.yaml") for name in configs]
        settings = {key: str(v) if isinstance(v, Path) else v for key, v in overrides.items()}
        workflow = ConfigWorkflow(files, logging_file=False, bundle_root=str(bundle), **settings)
        workflow.initialize()
        workflow.run()

    return run_workflow


@pytest.fixture(scope="session")
def scanner():
    segments = (Segment(11, -4, -2), Segment(15, -1, 1), Segment(11, 2, 4))
    return Scanner(8, 128, 125.0, 8.0, 3.0, None, 48, 64, segments)


@pytest.fixture(scope="session")
def ball(scanner):
    return Ball(scanner)
