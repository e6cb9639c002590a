"""Training pairs: a high-resolution flow, such as a CFD result, and its simulated scan."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from relumen.errors import RelumenError
from relumen.flow.data.discovery import REFERENCE_SUFFIX, SCAN_SUFFIX
from relumen.flow.data.velocity_convention import M_S_PER_UNIT, validate_velocity_range
from relumen.flow.inference.scan import MAX_VOXELS
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.io.atomic import stage_files
from relumen.io.cfd import open_cfd
from relumen.io.flow.hdf5 import get_grid_datasets, open_flow_hdf5_writer, split_components
from relumen.runtime.progress import track_progress

logger = logging.getLogger(__name__)
_MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0}
_MARGIN_VOXELS = 6
_MIN_SPACING_MM = 0.02


def create_pairs_from_cfd(
    source: Path,
    output_dir: Path,
    spacings_mm: Sequence[Sequence[float]],
    length_unit: str,
    velocity_unit: str,
    field: str | None = None,
    single_venc: bool = False,
    name: str | None = None,
    seed: int = 0,
) -> None:
    """Write a pair for each reference spacing (one or three values) to `<output_dir>/<name>/`."""
    name = name or (
        source.resolve().name if source.is_dir() else Path(source.name.removesuffix(".series")).stem
    )
    directory = output_dir / name
    mm_per_unit = _MM_PER_UNIT[length_unit]
    if any(directory.glob("*.h5")):
        raise RelumenError(
            f"{directory}: already contains pairs; remove them, or set a different name"
        )
    simulator = PaperAcquisitionSimulator(dual_venc=not single_venc)
    with (
        open_cfd(source, field) as steps,
        stage_files(directory) as staging_directory,
        ExitStack() as stack,
    ):
        bounds_mm = steps[0]().bounds * mm_per_unit
        grids = []
        for spacing in dict.fromkeys(map(tuple, spacings_mm)):
            affine, shape = _create_bounding_grid(bounds_mm, spacing, source)
            prefix = (
                staging_directory
                / f"{directory.name}_{'x'.join(f'{size:g}' for size in spacing)}mm"
            )
            writer = open_pair_writer(prefix, len(steps), affine, simulator, seed)
            grids.append((affine, shape, stack.enter_context(writer)))
        for frame, read_mesh in enumerate(track_progress(steps, "time step")):
            mesh = read_mesh()
            for affine, shape, write_frame in grids:
                means = mesh.compute_voxel_means(
                    affine[:3, 3] / mm_per_unit, affine.diagonal()[:3] / mm_per_unit, shape
                )
                if means[3].max() < 0.5:
                    raise RelumenError(
                        f"{source}: the mesh fills no voxel of {affine[0, 0]:g} mm; "
                        "check length_unit"
                    )
                velocity = means[:3] * M_S_PER_UNIT[velocity_unit]
                write_frame(frame, validate_velocity_range(velocity, source), means[3])
            logger.info("%d/%d time steps", frame + 1, len(steps))


@contextmanager
def open_pair_writer(
    prefix: Path,
    frame_count: int,
    affine: NDArray[np.float64],
    simulator: PaperAcquisitionSimulator,
    seed: int = 0,
) -> Iterator[Callable[[int, NDArray[np.float32], NDArray[np.float32]], None]]:
    """Yield a function that writes a frame's velocity, lumen fraction and simulated scan."""
    rng = np.random.default_rng([seed, zlib.crc32(prefix.name.encode())])
    with ExitStack() as stack:

        def open_writer(
            suffix: str, scale_factor: int
        ) -> Callable[[int, dict[str, NDArray[Any]]], None]:
            path = Path(f"{prefix}{suffix}.h5")
            grid = get_grid_datasets(affine, scale_factor)
            return stack.enter_context(open_flow_hdf5_writer(path, frame_count, grid))

        write_reference = open_writer(REFERENCE_SUFFIX, 1)
        write_scan = open_writer(SCAN_SUFFIX, 2)

        def write_frame(
            frame: int, velocity: NDArray[np.float32], lumen: NDArray[np.float32]
        ) -> None:
            write_reference(frame, {**split_components(velocity), "mask": lumen})
            simulated = simulator(torch.from_numpy(velocity), torch.from_numpy(lumen)[None], rng)
            vencs = simulated.protocol.vencs_m_s
            keys = ["venc"] if len(vencs) == 1 else ["low_venc", "high_venc"]
            metadata = {**dict(zip(keys, vencs, strict=True)), "tsnr": simulated.protocol.tsnrs[0]}
            volumes = {
                **split_components(simulated.velocity.numpy()),
                "mag": simulated.magnitude[0].numpy(),
            }
            write_scan(frame, volumes | {key: np.array(value) for key, value in metadata.items()})

        yield write_frame


def _create_bounding_grid(
    bounds_mm: NDArray[np.float64], spacing_mm: Sequence[float], source: Path
) -> tuple[NDArray[np.float64], list[int]]:
    if len(spacing_mm) not in (1, 3) or not all(
        _MIN_SPACING_MM <= value < math.inf for value in spacing_mm
    ):
        raise RelumenError(
            f"spacing_mm must be one or three finite numbers >= {_MIN_SPACING_MM}, "
            f"got {list(spacing_mm)}"
        )
    spacing = np.resize(np.array(spacing_mm, float), 3)
    size_mm = bounds_mm[1] - bounds_mm[0]
    shape = 2 * np.ceil(size_mm / spacing / 2) + 2 * _MARGIN_VOXELS
    if shape.prod() > 8 * MAX_VOXELS:
        raise RelumenError(
            f"{source}: spans {size_mm.max():g} mm, which exceeds {8 * MAX_VOXELS:,} voxels of "
            f"{spacing[0]:g} mm; check length_unit and spacing_mm"
        )
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = bounds_mm.mean(0) - spacing * (shape - 1) / 2
    return affine, shape.astype(int).tolist()
