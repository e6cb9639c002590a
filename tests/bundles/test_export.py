"""MONAI's export commands, with the arguments that the manual gives."""

import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export, onnx_export

from relumen.bundle.loader import build_component, find_bundle_root
from relumen.data.volume import create_volume
from relumen.mrpet.reconstruction.mr_scan import MrScan

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::UserWarning"
)


def create_inputs(channel_count, systole_sample):
    if channel_count == 3:
        velocity = systole_sample.inputs["velocity"].as_tensor()[None]
        return [velocity, velocity[:, :, 3:, 1:-4, 2:].contiguous(), 0 * velocity[..., :5]]
    generator = torch.Generator().manual_seed(0)
    images = [
        torch.rand(1, channel_count, *s, generator=generator) for s in ((20, 17, 31), (32, 16, 8))
    ]
    return [0.2 * image + 0.8 * (torch.arange(image.shape[-1]) > 3) for image in images]


@pytest.mark.parametrize(
    ("name", "net_id"),
    [
        ("hdngan_flair", "network_def"),
        ("4dflow_wgan", "network_def"),
        ("mrpet_vascular", "network_def"),
        ("mrpet_vascular", "pet_def"),
    ],
)
def test_exports_match_the_network_on_other_shapes(
    name, net_id, systole_sample, tmp_path, monkeypatch
):
    monkeypatch.chdir(find_bundle_root(name))
    network = build_component(name, net_id).eval()
    network.load_state_dict(torch.load("models/model.pt"))
    ckpt_export(net_id, str(tmp_path / "model.ts"), config_file="configs/inference.yaml")
    overrides = {"input_shape": [1, 4, 13, 18, 23]} if net_id == "pet_def" else {}
    onnx_export(
        net_id, str(tmp_path / "model.onnx"), args_file="configs/onnx_export.yaml", **overrides
    )
    script = torch.jit.load(tmp_path / "model.ts")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for image in create_inputs(network.in_channels, systole_sample):
        with torch.no_grad():
            expected = network(image)
            torch.testing.assert_close(script(image), expected, atol=1e-4, rtol=1e-4)
        (actual,) = session.run(None, {"image": image.numpy()})
        np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-3)


def test_exported_mr_network_matches_the_predictor(mrpet_predictor, noisy_flair_phantom):
    image = create_volume(noisy_flair_phantom.numpy()[16:40, 20:44, 16:40], np.eye(4))
    problem = MrScan.from_input(image, "cpu").problem
    scaled = image.as_tensor() / problem.scale
    with torch.no_grad():
        exported = mrpet_predictor.network(torch.stack([scaled, 0 * scaled + problem.noise])[None])[
            0, 0
        ]
    result = mrpet_predictor.predict({"mr": image}).volumes["mra"].as_tensor() / problem.scale
    assert (exported - result).norm() < 0.1 * (scaled - result).norm()
