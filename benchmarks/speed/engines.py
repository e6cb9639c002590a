"""Compare inference engines on the FLAIR network, on one thread.

    .venv/bin/python -m benchmarks.speed.engines [--engines torch openvino]

It needs the `export` extra and `openvino`. OpenVINO reports its use over the network unless
`openvino-telemetry` is absent, so install it with `--no-deps`.
"""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relumen.bundle.loader import find_bundle_root
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.models import NoiseScaledDenoiser
from relumen.flair.simulation.phantom import generate_phantom
from relumen.io.table_writer import print_table
from relumen.io.weights import load_weights
from relumen.runtime import InferenceEngine
from relumen.runtime.allocator import enable_memory_reuse, retain_freed_memory

SHAPE = (44, 48, 44)  # one slab of the network
CALIBRATION_NOISE_LEVELS = (0.01, 0.05, 0.2)
TEST_NOISE_LEVEL = 0.1
Runner = Callable[[Tensor], Tensor]


def capture_features(denoiser: NoiseScaledDenoiser, image: Tensor) -> Tensor:
    """Return the input of `denoiser.body` for `image`."""
    captured: list[Tensor] = []
    with denoiser.body.register_forward_pre_hook(lambda _, inputs: captured.extend(inputs)):
        denoiser(image)
    return captured[0]


def export_models(layers: nn.Module, calibration: list[Tensor], directory: Path) -> dict[str, Path]:
    """Export float32 and statically quantised ONNX models, with 7-bit weights for AVX2."""
    from onnxruntime import quantization

    paths = {name: directory / f"{name}.onnx" for name in ("float32", "int8")}
    torch.onnx.export(layers, (calibration[0],), paths["float32"], input_names=["x"], dynamo=False)
    inputs = iter({"x": features.contiguous().numpy()} for features in calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(inputs, None)

    quantization.quantize_static(
        paths["float32"],
        paths["int8"],
        Reader(),
        op_types_to_quantize=["Conv"],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return paths


def create_runners(
    engine: str, layers: nn.Module, models: dict[str, Path]
) -> Iterator[tuple[str, Runner]]:
    """Yield each precision that `engine` supports, with a function that runs the layers in it."""
    if engine == "torch":
        for precision in ("float32", "int8"):
            prepared = copy.deepcopy(layers)
            InferenceEngine(torch.device("cpu"), precision).prepare_network(prepared)
            yield precision, prepared
    elif engine == "torch.compile":
        yield "float32", torch.compile(layers, options={"freezing": True})
    else:
        load = load_onnx_runtime if engine == "onnxruntime" else load_openvino
        for precision, path in models.items():
            yield precision, load(path)


def load_onnx_runtime(path: Path) -> Runner:
    """Load an ONNX model into a single-threaded ONNX Runtime session."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.contiguous().numpy()})[0])


def load_openvino(path: Path) -> Runner:
    """Compile an ONNX model for single-threaded OpenVINO."""
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda x: torch.from_numpy(model(x.contiguous().numpy())[0])


def measure_seconds(run: Runner, features: Tensor) -> float:
    """Measure CPU time, of child processes too, since a compiler runs in one."""
    start_time = time.process_time() + sum(os.times()[2:4])
    run(features)
    return time.process_time() + sum(os.times()[2:4]) - start_time


def measure_psnr_db(
    denoiser: NoiseScaledDenoiser, run: Runner, image: Tensor, reference: Tensor
) -> float:
    """Return the PSNR of `denoiser` on `image`, with `run` substituted for its body."""
    output = run(capture_features(denoiser, image))
    with denoiser.body.register_forward_hook(lambda *_: output):
        error = denoiser(image)[0, 0] - reference
    return float(-10 * np.log10(error[reference > 0].square().mean().item()))


@torch.no_grad()
@retain_freed_memory()
def main() -> None:
    """Print each engine's CPU time and loss of PSNR."""
    engines = ["torch", "onnxruntime", "openvino", "torch.compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument(
        "--weights", type=Path, default=find_bundle_root("hdngan_flair") / "models/smooth.pt"
    )
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    torch.set_num_threads(1)
    denoiser = NoiseScaledDenoiser().eval()
    load_weights(denoiser, options.weights)
    scan = generate_phantom(SHAPE, seed=100)
    *calibration_images, image = (
        add_seeded_noise(scan, "engines", noise_level)[None, None]
        for noise_level in (*CALIBRATION_NOISE_LEVELS, TEST_NOISE_LEVEL)
    )
    layers = denoiser.body
    features = capture_features(denoiser, image)
    exact_psnr_db = measure_psnr_db(denoiser, layers, image, scan.reference)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        calibration = [capture_features(denoiser, volume) for volume in calibration_images]
        models = export_models(layers, calibration, Path(directory))
        for engine in options.engines:
            for precision, run in create_runners(engine, layers, models):
                first, *later = (measure_seconds(run, features) for _ in range(3))
                loss_db = exact_psnr_db - measure_psnr_db(denoiser, run, image, scan.reference)
                rows.append((f"{engine}, {precision}", [first, min(later), loss_db]))
    print_table(["First call, s", "Later calls, s", "PSNR lost, dB"], rows, decimals=2)


if __name__ == "__main__":
    enable_memory_reuse()
    main()
