"""The time and memory of a call or a command, and the host's rate of matrix products."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from relumen.runtime.device import get_reduced_dtype

_POLL_INTERVAL_S = 0.02
_MATRIX_SIZE = 2048


class Cost(NamedTuple):
    """The wall time and peak memory of a call."""

    seconds: float
    gigabytes: float


def measure_call[T](call: Callable[[], T], process: psutil.Process | None = None) -> tuple[T, Cost]:
    """Return the result and cost of `call`.

    Memory is the peak RSS of `process` or, by default, the increase in this process's RSS.
    """
    monitored_process = process or psutil.Process()
    stop_event = threading.Event()
    rss_samples = [0 if process else monitored_process.memory_info().rss]

    def poll_memory() -> None:
        with suppress(psutil.Error):
            while not stop_event.wait(_POLL_INTERVAL_S):
                rss_samples.append(monitored_process.memory_info().rss)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    start_time = time.perf_counter()
    try:
        result = call()
        seconds = time.perf_counter() - start_time
        return result, Cost(seconds, (max(rss_samples) - rss_samples[0]) / 1e9)
    finally:
        stop_event.set()
        thread.join()


def run_command(command: Sequence[object], **environment: str) -> tuple[str, Cost]:
    """Run `command` without a GPU, and return its output and its cost from start to exit."""
    process = psutil.Popen(
        list(map(str, command)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    (output, _), cost = measure_call(process.communicate, process)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    return output, cost


def measure_matmul_flops() -> float:
    """Return a matrix product's best FLOP/s of ten runs, in this CPU's reduced precision if any."""
    dtype = get_reduced_dtype(torch.device("cpu")) or torch.float32
    matrix = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE).to(dtype)
    seconds = min(measure_call(lambda: matrix @ matrix)[1].seconds for _ in range(10))
    return 2 * _MATRIX_SIZE**3 / seconds


def count_operations(call: Callable[[], object]) -> int:
    """Count the floating-point operations of the convolutions and matrix products in `call`."""

    def count_convolution_operations(
        volume: Any, *rest: Any, out_shape: torch.Size, **_: Any
    ) -> int:
        kernel = next(shape for shape in rest if isinstance(shape, torch.Size))
        return 2 * out_shape.numel() * kernel[1:].numel()

    convolution_operators = (torch.ops.onednn.qconv_pointwise, torch.ops.aten.mkldnn_convolution)
    with FlopCounterMode(
        display=False,
        custom_mapping=dict.fromkeys(convolution_operators, count_convolution_operations),
    ) as counter:
        call()
    return int(counter.get_total_flops())
