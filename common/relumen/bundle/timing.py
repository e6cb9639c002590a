"""Timing a bundle from files to files."""

import time
from typing import Any

from relumen.bundle.loader import build_component


def run_timed(name: str, **settings: Any) -> float:
    """Run a bundle in this process, and return the elapsed seconds, excluding start-up."""
    runner = build_component(name, "evaluator", **settings)
    start_time = time.perf_counter()
    runner.run()
    return time.perf_counter() - start_time
