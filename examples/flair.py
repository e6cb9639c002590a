"""Denoise a generated phantom with the bundle, and score the result against the reference."""

import sys
from pathlib import Path

from relumen.bundle.timing import run_timed
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.evaluation.metrics import FlairScorer
from relumen.flair.simulation.phantom import generate_phantom
from relumen.io.nifti import read_nifti, write_nifti
from relumen.runtime.allocator import enable_memory_reuse

NOISE_LEVEL = 0.1


def main(output_dir: Path) -> None:
    """Write a noisy phantom to `output_dir`, denoise it with both weights, and print metrics."""
    phantom = generate_phantom((160, 192, 160), seed=2027, lesion_count=40)
    noisy = add_seeded_noise(phantom, "demo", NOISE_LEVEL)
    scan_path = output_dir / "head.nii.gz"
    write_nifti(scan_path, phantom.to_meta_tensor(noisy))

    scorer = FlairScorer(phantom)
    print(f"hdngan_flair on a simulated 1 mm head with {NOISE_LEVEL:.0%} Rician noise\n")
    print(f"{'':10}{'PSNR, dB':>10}{'SSIM':>8}{'lesion contrast':>17}{'seconds':>9}")
    row_format = "{0:10}{psnr_db:10.1f}{ssim:8.3f}{lesion_contrast:17.0%}"
    print(row_format.format("input", **scorer(noisy)))
    for weights in ("default", "smooth"):
        result_directory = output_dir / weights
        seconds = run_timed(
            "hdngan_flair", dataset_dir=scan_path, output_dir=result_directory, weights=weights
        )
        denoised = read_nifti(result_directory / "head" / "head_denoised.nii.gz").as_tensor()
        print(row_format.format(weights, **scorer(denoised)) + f"{seconds:9.1f}")
    print(f"\nReport: {output_dir / 'default' / 'head' / 'head_report.html'}")


if __name__ == "__main__":
    enable_memory_reuse()
    main(Path(sys.argv[1]))
