"""BART's reconstructions of one scan, cached on disk with their run times."""

import json
import subprocess
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from relumen.data.kspace import RawMr
from relumen.io.raw.cfl import read_cfl, write_cfl

# The options of `pics`, and the initial regularisation weight of the search.
PRIORS = {
    "sense": ("-l2 -r {} -i 30", 0.032),
    "wavelet": ("-R W:7:0:{} -i 100", 0.002),
    "total variation": ("-R T:7:0:{} -i 100", 0.001),
}


class Bart:
    """Reconstructs `scan` with BART's command-line programs.

    Args:
        scan: The k-space.
        cache_directory: Caches the images of this scan.
        maps_directory: Caches the coil maps. Scans that differ only in their mask can use one.
    """

    def __init__(self, scan: RawMr, cache_directory: Path, maps_directory: Path) -> None:
        self.scan = scan
        self.cache_directory = cache_directory
        self.maps_path = maps_directory / "maps"

    def run_pics(self, prior: str, weight: float) -> tuple[Tensor, float]:
        """Return the magnitude image, and the total time of `ecalib` and `pics` in seconds."""
        image_path = self.cache_directory / f"{prior}_{weight:g}".replace(".", "_")
        options = PRIORS[prior][0].format(weight).split()
        seconds = self._run_command(["ecalib", "-m1"], [], self.maps_path)
        seconds += self._run_command(["pics", "-S", *options], [self.maps_path], image_path)
        return torch.from_numpy(read_cfl(image_path.with_suffix(".cfl"))[0]).abs(), seconds

    def _run_command(self, command: list[str], input_paths: list[Path], output_path: Path) -> float:
        """Run `command` unless its output is cached, and return its time in seconds."""
        timing_path = output_path.with_suffix(".json")
        if not timing_path.exists():
            kspace_path = self.cache_directory / "kspace"
            write_cfl(kspace_path.with_suffix(".cfl"), self.scan.kspace)
            output_path.parent.mkdir(parents=True, exist_ok=True)
            paths = [kspace_path, *input_paths, output_path]
            start_time = time.perf_counter()
            subprocess.run(["bart", *command, *paths], check=True, capture_output=True)
            timing_path.write_text(json.dumps(time.perf_counter() - start_time))
        return float(json.loads(timing_path.read_text()))


def find_best_weight(compute_score: Callable[[float], float], initial_weight: float) -> float:
    """Double or halve `initial_weight` until `compute_score` reaches a local maximum."""
    compute_cached_score = cache(compute_score)
    weight = initial_weight
    while (best := max((weight, weight * 2, weight / 2), key=compute_cached_score)) != weight:
        weight = best
    return weight
