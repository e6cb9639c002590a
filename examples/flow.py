"""Super-resolve a generated flow file, and score the result against the reference."""

import sys
from pathlib import Path

import numpy as np
import torch

from relumen.bundle.timing import run_timed
from relumen.flow.data.discovery import PairFiles
from relumen.flow.evaluation.metrics import score_frame
from relumen.flow.evaluation.samples import iterate_evaluation_samples
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.flows import sample_analytic_flow
from relumen.flow.simulation.pairs import open_pair_writer
from relumen.flow.simulation.shapes import sample_bifurcation
from relumen.flow.simulation.voxelisation import SamplingGrid, voxelise_flow
from relumen.io.atomic import stage_files
from relumen.io.flow.hdf5 import open_flow_hdf5
from relumen.runtime.allocator import enable_memory_reuse
from relumen.transforms.upsampling import upsample_linear

FRAMES = [0, 1, 3, 6]
TSNR = 6.0


def write_case(directory: Path) -> PairFiles:
    """Write a generated bifurcation flow and its simulated scan to `directory`."""
    rng = np.random.default_rng(2027)
    flow = sample_analytic_flow(sample_bifurcation(rng, generations=2), rng, radius=7)
    velocity, lumen = voxelise_flow(
        flow, FRAMES, SamplingGrid(np.eye(3), np.ones(3), max_size=128), rng
    )
    velocity /= velocity.norm(dim=1).max()
    affine = np.diag([0.5, 0.5, 0.5, 1])
    simulator = PaperAcquisitionSimulator(((TSNR, TSNR),))
    with (
        stage_files(directory) as staging_directory,
        open_pair_writer(
            staging_directory / "artery", len(FRAMES), affine, simulator
        ) as write_frame,
    ):
        for frame, field in enumerate(velocity):
            write_frame(frame, field.numpy(), lumen.numpy())
    return PairFiles("artery", "artery", directory / "artery_HR.h5", directory / "artery_LR.h5")


def main(output_dir: Path) -> None:
    """Print the errors of trilinear interpolation and of both sets of weights."""
    case = write_case(output_dir)
    peak_sample = next(
        sample for sample in iterate_evaluation_samples(case) if sample.is_peak_systole
    )

    def format_row(name: str, result: torch.Tensor) -> str:
        metrics = score_frame(result, peak_sample.reference, peak_sample.lumen_mask)
        wall, core = (metrics[region]["vnrmse"] for region in ("wall", "core"))
        return f"{name:10}{wall:13.1%}{core:13.1%}{metrics['outside']['mean_speed_m_s']:15.4f}"

    print(f"\n4dflow_wgan on {len(FRAMES)} frames of a simulated artery, scored at peak systole\n")
    print(f"{'':10}{'wall vNRMSE':>13}{'core vNRMSE':>13}{'outside, m/s':>15}{'seconds':>9}")
    print(format_row("trilinear", upsample_linear(peak_sample.inputs["velocity"].as_tensor())))
    for weights in ("default", "smooth"):
        result_directory = output_dir / weights
        seconds = run_timed(
            "4dflow_wgan", dataset_dir=case.scan_path, output_dir=result_directory, weights=weights
        )
        with open_flow_hdf5(result_directory / "artery_LR" / "artery_LR_sr.h5") as result:
            print(
                format_row(weights, torch.from_numpy(result.read_velocity(peak_sample.frame)))
                + f"{seconds:9.1f}"
            )
    print(f"\nReport: {output_dir / 'default' / 'artery_LR' / 'artery_LR_report.html'}")


if __name__ == "__main__":
    enable_memory_reuse()
    main(Path(sys.argv[1]))
