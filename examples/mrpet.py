"""Reconstruct a generated stroke from raw files, by the network and by classical methods."""

import sys
from pathlib import Path

from relumen.bundle.timing import run_timed
from relumen.io.nifti import read_nifti, read_nifti_frames
from relumen.mrpet.evaluation.metrics import MraScorer, PetScorer
from relumen.mrpet.simulation.cohort.procedural import create_procedural_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.cohort.writer import write_raw_case
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.runtime.allocator import enable_memory_reuse

METHODS = {
    "zero_filling": "zero-filling, OSEM",
    "wavelet_cs": "wavelet CS, OSEM",
    "network": "network",
}


def main(output_dir: Path) -> None:
    """Write the case and each method's results to `output_dir`, and print their errors."""
    reference = generate_subject(create_procedural_sources("test"), "test", 1, voxel_mm=1.5)
    protocol = Protocol()
    write_raw_case(reference, protocol, "stroke", output_dir / "stroke")
    mra_scorer = MraScorer(get_scan_matrix_reference(reference))
    pet_scorer = PetScorer(reference)

    print(
        f"\nmrpet_vascular on a simulated stroke: 1 in {protocol.acceleration:g} of k-space, "
        f"and {protocol.count_share:.2%} of the counts\n"
    )
    print(f"{'':20}{'MR PSNR, dB':>12}{'PET RMS error':>15}{'seconds':>9}")
    for method, label in METHODS.items():
        settings = {"dataset_dir": output_dir / "stroke", "output_dir": output_dir / method}
        seconds = run_timed("mrpet_vascular", method=method, **settings)
        case_directory = output_dir / method / "stroke"
        psnr = mra_scorer.compute_psnr(read_nifti(case_directory / "stroke_mra.nii.gz").as_tensor())
        frames = read_nifti_frames(case_directory / "stroke_pet.nii.gz").as_tensor()
        pet_nrmse = pet_scorer.compute_relative_errors(frames)[0] ** 0.5
        print(f"{label:20}{psnr:12.1f}{pet_nrmse:15.1%}{seconds:9.1f}")
    print(f"\nReport: {case_directory / 'stroke_report.html'}")


if __name__ == "__main__":
    enable_memory_reuse()
    main(Path(sys.argv[1]))
