"""Training samples of the task heads, with simulated noise and a random affine transform."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from relumen.data.types import Float64Array
from relumen.mrpet.data.labels import STENOSIS_SITES, Findings
from relumen.mrpet.data.references import Labels, Polyline, Reference, Region
from relumen.mrpet.inference.task_inputs import (
    ARTERY_SHAPE,
    MIN_FRAME_COUNT,
    PERFUSION_SHAPE,
    PHASE_ENDS,
    create_artery_input,
    create_perfusion_input,
)
from relumen.mrpet.reconstruction import MrResult, OsemPetReconstructor, PetReconstructor
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.mrpet.settings import ReconstructionSettings
from relumen.mrpet.simulation.protocol import Protocol
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.grid import Grid
from relumen.transforms.random import sample_choice, sample_log_uniform

UNKNOWN = -100  # the `ignore_index` of the cross-entropy
_COUNT_FRACTION_RANGE = 0.05, 0.4  # of a full scan's counts
_NO_SITE = len(STENOSIS_SITES)


@dataclass(frozen=True)
class TaskSource:
    """One labelled subject's inputs to the task heads.

    The channels of `perfusion` are the three phases and then the two target maps. `centrelines`
    are in voxel coordinates of `arteries`.
    """

    perfusion: Tensor | None
    arteries: Tensor | None
    centrelines: dict[str, Float64Array]
    findings: Findings
    has_regions: bool
    simulated: bool


@dataclass
class TaskSampler:
    """Samples labelled subjects. `create_pet_reconstructor` is called once, for dynamic PET."""

    create_pet_reconstructor: Callable[[], PetReconstructor] = OsemPetReconstructor
    device: torch.device | str = "cpu"

    @cached_property
    def _pet_reconstructor(self) -> PetReconstructor:
        return self.create_pet_reconstructor()

    def create_source(self, reference: Reference) -> TaskSource | None:
        labels = reference.labels
        perfusion = None
        arteries = None
        centrelines: dict[str, Float64Array] = {}
        if labels.findings is None:
            return None
        if reference.pet is not None and len(reference.pet) >= MIN_FRAME_COUNT:
            perfusion = _simulate_perfusion_input(
                reference, reference.pet, self._pet_reconstructor, self.device
            ).half()
        if reference.mra is not None:
            arteries, grid = create_artery_input(reference.mra)
            arteries = arteries.half()
            centrelines = _get_centrelines(labels, grid)
        has_regions = reference.regions is not None
        return TaskSource(
            perfusion, arteries, centrelines, labels.findings, has_regions, labels.simulated
        )

    def sample_example(
        self, sources: Sequence[TaskSource], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        source = sample_choice(rng, sources)
        is_mirrored = rng.random() < 0.5
        findings = source.findings
        dropped_modality = rng.choice(["", "mr", "pet"], p=[0.8, 0.1, 0.1])
        perfusion = torch.zeros(5, *PERFUSION_SHAPE)
        arteries = torch.zeros(1, *ARTERY_SHAPE)
        centrelines = dict[str, Float64Array]()
        if source.perfusion is not None and (dropped_modality != "pet" or source.arteries is None):
            perfusion = _add_count_noise(
                _apply_random_affine(source.perfusion, {}, is_mirrored, 0.4, rng)[0], rng
            )
        if source.arteries is not None and (dropped_modality != "mr" or source.perfusion is None):
            arteries, centrelines = _apply_random_affine(
                source.arteries, source.centrelines, is_mirrored, 4, rng
            )
            arteries = apply_gaussian_blur(
                arteries * rng.uniform(0.75, 1.3), rng.uniform(0.1, 0.55)
            )
        has_pet = bool(perfusion.any())
        has_mr = bool(arteries.any())
        site = _mirror_artery_name(findings.stenosis or "", is_mirrored)
        if not has_mr:
            stenosis_label = UNKNOWN
        elif site in STENOSIS_SITES:
            stenosis_label = STENOSIS_SITES.index(site)
        else:
            stenosis_label = _NO_SITE
        grade = findings.collateral_grade
        # "mapped" and "traced" flag the samples that have region maps and centrelines.
        labels = {
            "occlusion": findings.occlusion is not None,
            "mismatch": findings.mismatch if has_pet else UNKNOWN,
            "collaterals": UNKNOWN if grade is None else grade,
            "stenosis": stenosis_label,
            "mapped": has_pet and source.has_regions,
            "traced": bool(centrelines),
            "simulated": source.simulated,
        }
        return {
            **{name: torch.tensor(int(label)) for name, label in labels.items()},
            **_rasterise_centrelines(centrelines, is_mirrored),
            "perfusion": perfusion[:3],
            "hypoperfusion": perfusion[3:],
            "arteries": arteries,
        }


@torch.no_grad()
def _simulate_perfusion_input(
    reference: Reference,
    pet: MetaTensor,
    reconstructor: PetReconstructor,
    device: torch.device | str,
) -> Tensor:
    """Simulate and reconstruct `pet`, and return its phases and target maps.

    Reconstruction raises the uptake of cold tissue, so the reference would overstate deficits.
    """
    seed = zlib.crc32(pet.numpy().tobytes())
    count_fraction = sample_log_uniform(np.random.default_rng(seed), *_COUNT_FRACTION_RANGE)
    scan = Protocol(count_share=count_fraction).simulate_pet(reference, str(seed))
    frames = PetFrames.from_input(scan, ReconstructionSettings().pet_iterations, device)
    result = reconstructor.reconstruct(
        frames, None if reference.mra is None else MrResult(reference.mra)
    )
    phases, grid = create_perfusion_input(frames.to_meta_tensor(result.task_input))
    maps = torch.zeros(2, *PERFUSION_SHAPE)
    if (regions := reference.regions) is not None:
        core = regions.as_tensor() == Region.CORE
        hypoperfused = core | (regions.as_tensor() == Region.PENUMBRA)
        for target, mask in zip(maps, (hypoperfused, core), strict=True):
            target.copy_(grid.resample(MetaTensor(mask.float(), affine=regions.affine)))
    return torch.cat([phases, maps])


def _get_centrelines(labels: Labels, grid: Grid) -> dict[str, Float64Array]:
    lines: dict[str, Polyline] = {
        name: labels.patent_arteries.get(name, []) for name in STENOSIS_SITES
    }
    lines |= {"clot": labels.clot, "narrow": labels.narrowest}
    return {name: grid.to_voxel_coordinates(np.array(line)) for name, line in lines.items() if line}


def _apply_random_affine(
    volumes: Tensor,
    centrelines: dict[str, Float64Array],
    is_mirrored: bool,
    shift_voxels: float,
    rng: Generator,
) -> tuple[Tensor, dict[str, Float64Array]]:
    rotation = Rotation.from_rotvec(rng.normal(0, 3, 3), degrees=True)
    matrix = rotation.as_matrix() * rng.uniform(0.93, 1.07)
    matrix[:, 0] *= -1 if is_mirrored else 1
    shift = rng.normal(0, shift_voxels / 2, 3)
    half_shape = np.array(volumes.shape[1:]) / 2
    theta = np.c_[matrix * half_shape, shift] / half_shape[:, None]
    theta = torch.from_numpy(theta[::-1][:, [2, 1, 0, 3]].copy()).float()[None]
    grid = functional.affine_grid(theta, [1, 1, *volumes.shape[1:]], align_corners=False)
    transformed = functional.grid_sample(volumes[None].float(), grid, align_corners=False)[0]
    centre = half_shape - 0.5
    inverse = np.linalg.inv(matrix).T
    return transformed, {
        name: (line - centre - shift) @ inverse + centre for name, line in centrelines.items()
    }


def _add_count_noise(perfusion: Tensor, rng: Generator) -> Tensor:
    """Add Gaussian noise in place, with a variance proportional to uptake as for counts."""
    phase_fractions = torch.tensor([0, *PHASE_ENDS]).diff().view(-1, 1, 1, 1)
    phases = perfusion[:3]
    noise = apply_gaussian_blur(
        torch.from_numpy(rng.standard_normal(phases.shape, np.float32)), 0.45
    )
    phases += sample_log_uniform(rng, 0.01, 0.2) * noise * (phases.relu() / phase_fractions).sqrt()
    return perfusion


def _rasterise_centrelines(
    centrelines: dict[str, Float64Array], is_mirrored: bool
) -> dict[str, Tensor]:
    def rasterise(name: str, step: int) -> Tensor:
        shape = np.array(ARTERY_SHAPE) // step
        volume = torch.zeros(*shape.tolist())
        voxels = np.floor((centrelines.get(name, np.empty((0, 3))) + 0.5) / step).astype(int)
        volume[*voxels[((voxels >= 0) & (voxels < shape)).all(1)].T] = 1
        return volume

    sites = torch.stack(
        [rasterise(_mirror_artery_name(name, is_mirrored), 4) for name in STENOSIS_SITES]
    )
    narrow = apply_gaussian_blur(rasterise("narrow", 2), 0.8)
    return {
        "sites": torch.where(sites.any(0), sites.argmax(0), _NO_SITE),
        "clot": rasterise("clot", 4)[None],
        "narrow": (narrow / narrow.max().clamp_min(1e-6))[None],
    }


def _mirror_artery_name(name: str, is_mirrored: bool) -> str:
    if not is_mirrored or "_" not in name:
        return name
    return name[:-1] + {"L": "R", "R": "L"}[name[-1]]
