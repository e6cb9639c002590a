"""The speed benchmark's cases. No weights were trained on them."""

import itertools
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor
from torch.nn import functional

from benchmarks.quality.flair import load_subject
from relumen.data.volume import create_volume
from relumen.flair.data.scans import Scan
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.simulation.phantom import generate_phantom
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.flows import sample_analytic_flow
from relumen.flow.simulation.pairs import open_pair_writer
from relumen.flow.simulation.shapes import sample_bifurcation
from relumen.flow.simulation.voxelisation import SamplingGrid, voxelise_flow
from relumen.io.atomic import stage_files
from relumen.io.flow.hdf5 import open_flow_hdf5, open_flow_hdf5_writer, split_components
from relumen.io.nifti import read_nifti, write_nifti
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.data.references import Reference
from relumen.mrpet.evaluation.metrics import MraScorer
from relumen.mrpet.simulation.cohort.sources import load_public_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.cohort.writer import write_raw_case
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.transforms.boxes import crop_or_pad

FLAIR = "hdngan_flair"
FLOW = "4dflow_wgan"
MRPET = "mrpet_vascular"
BUNDLES = (FLAIR, FLOW, MRPET)
NOISE_LEVEL = 0.07
ACCELERATION = 8
BATCH_SIZE = 20
_INPUT_DIRECTORY_NAME = "scan"
_REFERENCE_FILE_NAME = "truth.pt"  # existing caches use this name
_VESSEL_PATCH_SIZE = 80
_VESSEL_PATCH_STRIDE = 96
MaskedReference = tuple[Tensor, Tensor]  # the reference, and the mask in which it is scored


@dataclass(frozen=True)
class SpeedCase:
    """A bundle's input and reference, both stored in `directory`."""

    bundle: str
    directory: Path

    @property
    def input_directory(self) -> Path:
        return self.directory / _INPUT_DIRECTORY_NAME

    def compute_psnr(self, result: Tensor) -> float:
        reference, mask = torch.load(self.directory / _REFERENCE_FILE_NAME, mmap=True)
        errors = (result - reference)[..., mask]
        return float(20 * torch.log10(reference.abs().max() / errors.square().mean().sqrt()))

    def read_result(self, output_directory: Path) -> Tensor:
        """Read the first case's result; for flow, only its first frame."""
        if self.bundle == FLOW:
            with h5py.File(min(output_directory.glob("*/*_sr.h5"))) as file:
                return torch.from_numpy(np.stack([file[key][0] for key in "uvw"]))
        suffix = "denoised" if self.bundle == FLAIR else "mra"
        return read_nifti(min(output_directory.glob(f"*/*_{suffix}.nii.gz"))).as_tensor()


@dataclass(frozen=True)
class SpeedCases:
    """Generates each case on first use, and caches it in `cache_directory`."""

    data_directory: Path
    cache_directory: Path

    def get_case(self, bundle: str, size: str) -> SpeedCase:
        writers: dict[str, Callable[[str, Path], MaskedReference]] = {
            FLAIR: self._write_flair_case,
            FLOW: self._write_flow_case,
            MRPET: self._write_mrpet_case,
        }
        directory = self.cache_directory / "cases" / bundle / size
        if not directory.is_dir():
            with stage_files(directory) as staging_directory:
                input_directory = staging_directory / _INPUT_DIRECTORY_NAME
                input_directory.mkdir()
                reference, mask = writers[bundle](size, input_directory)
                torch.save((reference.contiguous(), mask), staging_directory / _REFERENCE_FILE_NAME)
        return SpeedCase(bundle, directory)

    def get_batch(self, case: SpeedCase) -> SpeedCase:
        """Return a case whose input is `BATCH_SIZE` symbolic links to that of `case`."""
        directory = case.directory.with_name(f"batch of {case.directory.name}")
        if not directory.is_dir():
            with stage_files(directory) as staging_directory:
                shutil.copy(case.directory / _REFERENCE_FILE_NAME, staging_directory)
                input_directory = staging_directory / _INPUT_DIRECTORY_NAME
                input_directory.mkdir()
                target = case.input_directory
                if case.bundle != MRPET:
                    target = next(target.iterdir())
                for index in range(BATCH_SIZE):
                    (input_directory / f"{index:02d}{target.name}").symlink_to(target.resolve())
        return SpeedCase(case.bundle, directory)

    def load_flair_scan(self, size: str = "clinical") -> Scan:
        if size == "small":
            return generate_phantom((64, 76, 64), seed=7001)
        scan = load_subject(self.data_directory / "brain", "p26")
        if size != "large":
            return scan
        reference = _enlarge_volume(scan.reference.float())
        brain = _enlarge_volume(scan.brain.float())
        return replace(scan, reference=reference, brain=brain > 0.5)

    @cache  # noqa: B019
    def generate_mrpet_subject(self, voxel_mm: float = 1.0) -> Reference:
        sources = load_public_sources(self.data_directory, "test")
        return generate_subject(sources, "test", 200, voxel_mm)

    def _write_flair_case(self, size: str, directory: Path) -> MaskedReference:
        scan = self.load_flair_scan(size)
        noisy = add_seeded_noise(scan, scan.subject, NOISE_LEVEL)
        write_nifti(directory / "a.nii.gz", scan.to_meta_tensor(noisy))
        return scan.reference, scan.brain

    def _write_flow_case(self, size: str, directory: Path) -> MaskedReference:
        reference = generate_vessels((96, 96, 48) if size == "small" else (384, 320, 80))
        tiles = (1, 2, 1, 5) if size == "large" else (1, 1, 1, 1)
        frame_count = 20 if size == "long" else 2
        with open_flow_hdf5(write_flow_pair(reference, directory.with_name("pair"))) as series:
            velocity = split_components(np.tile(series.read_velocity(0), tiles))
            with open_flow_hdf5_writer(directory / "a.h5", frame_count, {"dx": 1.0}) as write_frame:
                for frame in range(frame_count):
                    write_frame(frame, velocity)
        return reference[:3].tile(tiles), (reference[3] >= 0.5).tile(tiles[1:])

    def _write_mrpet_case(self, size: str, directory: Path) -> MaskedReference:
        subject = self.generate_mrpet_subject(3.0 if size == "small" else 1.0)
        protocol = Protocol(ACCELERATION)
        reference = get_scan_matrix_reference(subject)
        if size in ("large", "cube"):
            voxels = _enlarge_volume(reference.as_tensor(), (256,) * 3 if size == "cube" else None)
            scale_factors = np.divide(reference.shape, voxels.shape)
            reference = create_volume(
                voxels.numpy(), reference.affine.numpy() * [*scale_factors, 1]
            )
        if size in ("joint", "cube"):
            subject = replace(subject, mra=reference, labels=replace(subject.labels, halved=False))
            write_raw_case(subject, protocol, "speed", directory)
        else:
            write_cfl(directory / "kspace.cfl", protocol.simulate_mr(reference, "speed").kspace)
        scorer = MraScorer(MetaTensor(reference))
        return scorer.reference_magnitude, scorer.head_mask


def generate_vessels(shape: tuple[int, int, int]) -> Tensor:
    """Return the velocity and lumen fraction, shaped (4, *shape), of a grid of bifurcations."""
    rng = np.random.default_rng(7002)
    size = _VESSEL_PATCH_SIZE
    patches = []
    for _ in range(3):
        flow = sample_analytic_flow(sample_bifurcation(rng, generations=2), rng, radius=6)
        velocity, lumen = voxelise_flow(
            flow, [1], SamplingGrid(np.eye(3), np.ones(3), max_size=size), rng
        )
        channels = torch.cat([velocity[0] / velocity.norm(dim=1).max(), lumen[None]])
        patches.append(crop_or_pad(channels, (0, 0, 0), (size, size, shape[2])))
    volume = torch.zeros(4, *shape)
    corners = itertools.product(
        *(range(0, length - size + 1, _VESSEL_PATCH_STRIDE) for length in shape[:2])
    )
    for (x, y), patch in zip(corners, itertools.cycle(patches)):
        volume[:, x : x + size, y : y + size] = patch
    return volume


def write_flow_pair(reference: Tensor, prefix: Path) -> Path:
    """Write `reference` (4, x, y, z) and a simulated scan of it, and return the scan's path."""
    with open_pair_writer(
        prefix, 1, np.diag([0.5, 0.5, 0.5, 1]), PaperAcquisitionSimulator(((10, 12),))
    ) as write_frame:
        write_frame(0, reference[:3].numpy(), reference[3].numpy())
    return Path(f"{prefix}_LR.h5")


def _enlarge_volume(volume: Tensor, shape: Any = None) -> Tensor:
    """Interpolate `volume` to `shape`, or by default to ten times as many voxels."""
    shape = shape or [8 * round(size * math.cbrt(10) / 8) for size in volume.shape]
    enlarged: Tensor = functional.interpolate(volume[None, None], shape, mode="trilinear")[0, 0]
    return enlarged
