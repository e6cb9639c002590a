"""Run `python -m examples.card_images` from any directory."""

import runpy
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
runpy.run_module("examples.card_images", run_name="__main__", alter_sys=True)
