"""Reconstruct generated k-space and a sinogram in a MONAI `Compose`."""

import sys
from pathlib import Path

from monai.transforms import Compose, Orientationd, SaveImaged

from relumen.mrpet.inference.cases import MrPetCase
from relumen.mrpet.inference.transforms import ReconstructMrPetd
from relumen.mrpet.simulation.cohort.procedural import create_procedural_sources
from relumen.mrpet.simulation.cohort.subject import generate_subject
from relumen.mrpet.simulation.cohort.writer import write_raw_case
from relumen.mrpet.simulation.protocol import Protocol


def main(output_dir: Path) -> None:
    """Write a simulated case and its reconstructions to `output_dir`, and print their grids."""
    reference = generate_subject(create_procedural_sources("test"), "test", 1, voxel_mm=3)
    write_raw_case(reference, Protocol(acceleration=4), "stroke", output_dir / "stroke")

    transform = Compose(
        [
            ReconstructMrPetd(mr_key="mr", pet_key="pet"),
            Orientationd(["mr", "pet"], axcodes="LPS", labels=None),
            SaveImaged("mr", output_dir=output_dir, output_postfix="mra", print_log=False),
            SaveImaged("pet", output_dir=output_dir, output_postfix="pet", print_log=False),
        ]
    )
    result = transform(MrPetCase("stroke", output_dir / "stroke").read())
    for key in ("mr", "pet"):
        spacing = " x ".join(f"{size_mm:.2f}" for size_mm in result[key].pixdim)
        print(f"{key}: shape {tuple(result[key].shape)}, voxels of {spacing} mm")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
