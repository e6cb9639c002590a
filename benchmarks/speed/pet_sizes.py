"""Print the time and peak memory of `relumen mrpet` on large PET images.

.venv/bin/python -m benchmarks.speed.pet_sizes
"""

import math
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.costs import run_command
from relumen.data.volume import create_volume
from relumen.io.nifti import write_nifti
from relumen.io.table_writer import print_table

# (frames, x, y, z)
SHAPES = ((1, 200, 200, 150), (1, 400, 400, 300), (5, 128, 128, 90), (40, 128, 128, 90))


def measure_case(shape: tuple[int, ...]) -> list[float]:
    """Return the seconds without start-up, the microseconds per voxel, and the peak in GB."""
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        case_directory = Path(directory)
        write_nifti(
            case_directory / "pet.nii.gz", create_volume(5 + noise, np.diag([2.0, 2, 2, 1]))
        )
        command = Path(sys.executable).with_name("relumen")
        log, cost = run_command([command, "mrpet", case_directory, "-o", case_directory / "out"])
    seconds = float(re.findall(r"done in ([\d.]+) s", log)[0])
    return [seconds, 1e6 * seconds / math.prod(shape), cost.gigabytes]


if __name__ == "__main__":
    rows = [(" x ".join(map(str, shape)), measure_case(shape)) for shape in SHAPES]
    print_table(["Seconds", "µs per voxel", "GB"], rows, decimals=1)
