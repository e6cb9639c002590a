"""Measure each bundle's time, memory and quality on the CPU, and compare it with baselines."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed.baselines import compare_baselines, compare_paper_networks
from benchmarks.speed.cases import SpeedCases
from benchmarks.speed.components import measure_components, measure_training
from benchmarks.speed.costs import measure_matmul_flops
from benchmarks.speed.interfaces import Rows, measure_interfaces, measure_sizes, measure_start_up
from relumen.io.table_writer import print_table
from relumen.runtime.allocator import enable_memory_reuse

_END_TO_END_COLUMNS = ["Seconds in all", "Less start-up", "Peak GB", "PSNR, dB"]
# The keys are the values of --only.
COLUMNS = {
    "peers": ["Seconds", "Times ours", "PSNR, dB"],
    "interfaces": _END_TO_END_COLUMNS,
    "sizes": _END_TO_END_COLUMNS,
    "start_up": ["Seconds"],
    "parts": ["Seconds", "Added GB", "% of the matrix rate"],
    "papers": ["Plain, s", "Ours, s", "Times faster", "Difference, %"],
    "training": ["float32, steps/s", "Default", "Times faster", "Waiting for data, %", "Added GB"],
}


def print_benchmarks(
    data_directory: Path, cache_directory: Path, table_names: list[str], deploy_python: Path | None
) -> None:
    """Measure and print each table in `table_names`."""
    benchmarks: dict[str, Callable[[SpeedCases], Rows]] = {
        "peers": compare_baselines,
        "interfaces": partial(measure_interfaces, deploy_python=deploy_python),
        "sizes": measure_sizes,
        "start_up": measure_start_up,
        "parts": measure_components,
        "papers": compare_paper_networks,
        "training": measure_training,
    }
    gflops = measure_matmul_flops() / 1e9
    print(f"{torch.get_num_threads()} threads; matrix products at {gflops:.0f} GFLOP/s")
    if "interfaces" in table_names and not deploy_python:
        print("Skipping the Deploy applications: --deploy-python is not given.")
    for name in table_names:
        rows = benchmarks[name](SpeedCases(data_directory, cache_directory.resolve()))
        print_table(COLUMNS[name], rows, decimals=2)


def main() -> None:
    """Parse the command line and run the benchmarks."""
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of public datasets")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("out/benchmark"),
        help="caches the cases, and BM4D's and BART's results and times; clear it on another host",
    )
    parser.add_argument("--only", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument(
        "--deploy-python", type=Path, help="the interpreter of a MONAI Deploy environment"
    )
    options = parser.parse_args()
    print_benchmarks(options.data, options.work, options.only, options.deploy_python)


if __name__ == "__main__":
    enable_memory_reuse()
    main()
