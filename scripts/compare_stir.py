"""Run `python -m benchmarks.baselines.stir_comparison` from any directory."""

import runpy
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
runpy.run_module("benchmarks.baselines.stir_comparison", run_name="__main__", alter_sys=True)
