"""The generated cohort on which the shipped weights are trained and tested."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from relumen.flow.data.discovery import REFERENCE_SUFFIX
from relumen.flow.simulation.flows import PHASES, LatticeFlow
from relumen.flow.simulation.specification import FlowKind, FlowSpecification
from relumen.flow.simulation.voxelisation import SamplingGrid, voxelise_flow
from relumen.io.artery_graphs import TEST_SITE, ArteryGraph, read_artery_graphs
from relumen.io.atomic import stage_files
from relumen.io.flow.hdf5 import open_flow_hdf5_writer, split_components
from relumen.runtime.progress import track_progress
from relumen.transforms.random import sample_log_uniform

logger = logging.getLogger(__name__)
_REFERENCE_SPACING_MM = 0.5
_TRAINING_GRID_SIZE = 64
_TRAINING_FRAME_COUNT = 3
_SOLVED_GRID_COUNT = 14
_ANALYTIC_GRID_COUNT = 3
_HELD_OUT_GRID_SIZE = 80
_HELD_OUT_RADIUS_RANGES = ((3, 6), (6, 14))  # in high-resolution voxels


def generate_cohort(
    output_dir: Path,
    solved: int = 35,
    analytic: int = 70,
    validation: int = 4,
    test: int = 7,
    artery_graphs: Path | None = None,
    seed: int = 0,
    networks: int | None = None,
) -> None:
    """Write a directory per geometry under train/, validation/ and test/, skipping existing ones.

    `networks` is the number of periodic vessel networks to train on, and defaults to `solved`.
    """
    graphs = read_artery_graphs(artery_graphs) if artery_graphs else []
    counts: list[tuple[str, FlowKind, int]] = [
        ("train", "solved", solved),
        ("train", "network", solved if networks is None else networks),
        ("train", "analytic", analytic),
        ("validation", "solved", validation),
        ("test", "solved", test),
    ]
    specifications = [
        FlowSpecification(split, kind, index, seed)
        for split, kind, count in counts
        for index in range(count)
    ]
    missing = [
        (number, specification)
        for number, specification in enumerate(specifications, start=1)
        if not any((output_dir / specification.split / specification.name).glob("*.h5"))
    ]
    for number, specification in track_progress(missing, "flow"):
        directory = output_dir / specification.split / specification.name
        if any(directory.glob("*.h5")):  # another process wrote it meanwhile
            continue
        split_graphs = [
            graph
            for graph in graphs
            if (graph.site == TEST_SITE) == (specification.split == "test")
        ]
        _write_geometry(specification, split_graphs, directory)
        logger.info("%d/%d %s", number, len(specifications), directory)


def _write_geometry(
    specification: FlowSpecification, graphs: Sequence[ArteryGraph], directory: Path
) -> None:
    grid_count = _ANALYTIC_GRID_COUNT if specification.kind == "analytic" else _SOLVED_GRID_COUNT
    training_grid_count = grid_count if specification.split == "train" else 0
    rng = specification.create_rng("views")  # the string is part of the seed
    write_references(specification.generate_flow(graphs), directory, rng, training_grid_count)


def write_references(
    flow: LatticeFlow, directory: Path, rng: Generator, training_grid_count: int = 0
) -> None:
    """Write `flow` on random training grids or, if their count is 0, two full cycles to test on."""
    grids = []
    if training_grid_count:
        for _ in range(training_grid_count):
            radius = _sample_training_radius(flow, rng)
            grid = SamplingGrid.sample(flow, radius, _TRAINING_GRID_SIZE, rng)
            grids.append(
                (grid, np.sort(rng.choice(len(PHASES), _TRAINING_FRAME_COUNT, replace=False)))
            )
    else:
        for radii in _HELD_OUT_RADIUS_RANGES:
            grid = SamplingGrid.sample(
                flow, sample_log_uniform(rng, *radii), _HELD_OUT_GRID_SIZE, rng
            )
            grids.append((grid, np.arange(len(PHASES))))
    with stage_files(directory) as staging_directory:
        for number, (grid, frames) in enumerate(grids):
            path = staging_directory / f"{directory.name}_{number:02d}{REFERENCE_SUFFIX}.h5"
            _write_reference(flow, grid, frames.tolist(), path, rng)


def _sample_training_radius(flow: LatticeFlow, rng: Generator) -> float:
    """Sample a vessel radius in output voxels, limited since an upsampled lattice is too smooth."""
    max_radius = min(30, 2.8 * flow.radius)
    if rng.random() < 0.2:
        return sample_log_uniform(rng, 1.0, 4)
    return sample_log_uniform(rng, max_radius / 4, max_radius)


def _write_reference(
    flow: LatticeFlow, grid: SamplingGrid, frames: list[int], path: Path, rng: Generator
) -> None:
    velocity, lumen = voxelise_flow(flow, frames, grid, rng)
    velocity *= float(rng.uniform(0.6, 1.3) / np.linalg.norm(flow.velocity, axis=1).max())
    spacing_mm = _REFERENCE_SPACING_MM * grid.voxel_cells / grid.voxel_cells.min()
    with open_flow_hdf5_writer(path, len(frames), {"dx": spacing_mm[None]}) as write_frame:
        for frame, field in enumerate(velocity.numpy()):
            write_frame(frame, {**split_components(field), "mask": lumen.numpy()})
