"""Compare Relumen's projector and OSEM with STIR's, on analytic data and on each tool's projection.

micromamba create -p stir -c conda-forge stir
micromamba run -p stir .venv/bin/python -m benchmarks.baselines.stir_comparison
"""

import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines.ellipsoid_phantom import (
    BODY,
    COLD,
    HOT,
    compute_analytic_sinogram,
    rasterise_phantom,
)
from benchmarks.baselines.stir_tools import Float32Array, project_image, reconstruct_osem
from relumen.data.sinogram import Scanner, Segment, Sinogram
from relumen.io.interfile import write_interfile
from relumen.io.table_writer import print_table
from relumen.physics.emission import EmissionModel
from relumen.physics.pet_projector import RayTracingProjector

RING_COUNT = 14
SUBSET_COUNT = 12
ITERATION_COUNT = 3
OVERSAMPLING = 5


@dataclass(frozen=True)
class Reconstruction:
    """An OSEM image, with its run time and PSNR."""

    image: Float32Array
    seconds: float
    psnr_db: float


def create_scanner(
    ring_differences: list[tuple[int, int]],
    *,
    view_count: int,
    bin_count: int,
    bin_mm: float | None = None,
    view_offset_deg: float = 0,
) -> Scanner:
    """Create a scanner with one segment per (minimum, maximum) of `ring_differences`."""
    segments = []
    for min_difference, max_difference in ring_differences:
        ring_count = RING_COUNT - max(min_difference, -max_difference, 0)
        plane_count = ring_count if min_difference == max_difference else 2 * ring_count - 1
        segments.append(Segment(plane_count, min_difference, max_difference))
    return Scanner(
        ring_count=RING_COUNT,
        detectors_per_ring=192,
        radius_mm=157.0,
        ring_spacing_mm=6.54,
        voxel_mm=5.0,
        bin_mm=bin_mm,
        bin_count=bin_count,
        view_count=view_count,
        segments=tuple(segments),
        view_offset_rad=math.radians(view_offset_deg),
    )


SCANNERS = {
    "Span 3, not arc-corrected": create_scanner(
        [(d - 1, d + 1) for d in range(-9, 10, 3)], view_count=96, bin_count=96
    ),
    "Span 1, arc-corrected": create_scanner(
        [(d, d) for d in range(-5, 6)], view_count=48, bin_count=45, bin_mm=5.0, view_offset_deg=-8
    ),
    "One segment, views summed": create_scanner([(-8, 8)], view_count=48, bin_count=95),
}


def reconstruct_with_both(
    sinogram: Float32Array, scanner: Scanner, reference: Float32Array
) -> tuple[Reconstruction, Reconstruction]:
    """Return Relumen's OSEM result and STIR's, with the PSNR inside the phantom's body."""
    body_mask = BODY.rasterise(scanner) > 0

    def score_image(image: Float32Array, start_time: float) -> Reconstruction:
        seconds = time.perf_counter() - start_time
        mse = np.mean((image - reference)[body_mask] ** 2)
        return Reconstruction(image, seconds, 10 * math.log10(reference.max() ** 2 / mse))

    counts = torch.from_numpy(sinogram)
    start_time = time.perf_counter()
    model = EmissionModel(scanner, torch.ones_like(counts), SUBSET_COUNT)
    relumen_result = score_image(
        model.reconstruct_osem(counts, None, ITERATION_COUNT).numpy(), start_time
    )
    with tempfile.TemporaryDirectory() as directory:
        write_interfile(Path(directory, "sinogram.hs"), Sinogram(sinogram[None], scanner, None))
        start_time = time.perf_counter()
        images = reconstruct_osem(Path(directory), SUBSET_COUNT, ITERATION_COUNT)
        return relumen_result, score_image(images[-1], start_time)


def compare_on_analytic_data(scanner: Scanner) -> tuple[Reconstruction, Reconstruction]:
    """Return Relumen's and STIR's reconstructions of the analytic sinogram."""
    reference = rasterise_phantom(scanner, OVERSAMPLING)
    return reconstruct_with_both(compute_analytic_sinogram(scanner), scanner, reference)


def project_with_both(image: Float32Array, scanner: Scanner) -> tuple[Float32Array, Float32Array]:
    """Return Relumen's and STIR's forward projections of `image`."""
    projection = RayTracingProjector(scanner).forward(torch.from_numpy(image)).contiguous()
    return projection.numpy(), project_image(image, scanner)


def compute_rms_percent(actual: Float32Array, expected: Float32Array) -> float:
    """Compute the RMS error as a percentage of the RMS of `expected`."""
    return float(100 * np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def main() -> None:
    """Print the PSNR and agreement tables for each of `SCANNERS`."""
    psnr_rows = []
    agreement_rows = []
    for name, scanner in SCANNERS.items():
        reference = rasterise_phantom(scanner, OVERSAMPLING)
        analytic = compute_analytic_sinogram(scanner)
        binary_phantom = rasterise_phantom(scanner)
        relumen_projection, stir_projection = project_with_both(binary_phantom, scanner)
        results = {
            "analytic": reconstruct_with_both(analytic, scanner, reference),
            "STIR's projector": reconstruct_with_both(stir_projection, scanner, binary_phantom),
            "Relumen's projector": reconstruct_with_both(
                relumen_projection, scanner, binary_phantom
            ),
        }
        for source, pair in results.items():
            psnr_rows.append((f"{name}: {source}", [result.psnr_db for result in pair]))

        errors = [compute_rms_percent(p, analytic) for p in project_with_both(reference, scanner)]
        body, hot, cold = (ellipsoid.rasterise(scanner) > 0 for ellipsoid in (BODY, HOT, COLD))
        relumen_image, stir_image = (result.image for result in results["analytic"])
        differences = [
            100 * float(relumen_image[mask].mean() / stir_image[mask].mean() - 1)
            for mask in (hot, cold, body & ~hot & ~cold)
        ]
        agreement_rows.append((name, [*errors, *differences]))
    print_table(["Relumen's OSEM, dB", "STIR's OSEM, dB"], psnr_rows, decimals=2)
    regions = [f"{region} mean, %" for region in ("Hot", "Cold", "Background")]
    print_table(["Relumen's projection, RMS %", "STIR's, RMS %", *regions], agreement_rows)


if __name__ == "__main__":
    main()
