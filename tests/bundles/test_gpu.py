"""The CUDA path. All tests but the first need a GPU."""

from types import SimpleNamespace

import pytest
import torch

import relumen
from relumen.bundle.loader import find_bundle_root
from relumen.mrpet.inference.cases import find_mrpet_cases
from relumen.runtime.device import scale_tile_size

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_tile_size_scales_with_gpu_memory(monkeypatch):
    for gigabytes, expected in ((3, 500), (24, 4000), (140, 8000)):
        properties = SimpleNamespace(total_memory=gigabytes * 1e9)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _, properties=properties: properties
        )
        assert scale_tile_size(1000, torch.device("cuda")) == expected


@needs_gpu
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("name", ["hdngan_flair", "4dflow_wgan", "mrpet_vascular"])
def test_gpu_results_match_cpu_results(
    name, amp, flair_phantom, noisy_flair_phantom, systole_sample, stroke_cohort
):
    volumes = {
        "hdngan_flair": {"image": flair_phantom.to_meta_tensor(noisy_flair_phantom)},
        "4dflow_wgan": systole_sample.inputs,
        "mrpet_vascular": find_mrpet_cases(stroke_cohort / "test/test000")[0].read(),
    }[name]
    expected = relumen.load(name, device="cpu", amp=False).predict(volumes).volumes
    results = relumen.load(name, device="cuda", amp=amp).predict(volumes).volumes
    for key in expected.keys() - {"mask", "hypoperfusion"}:
        assert results[key].device.type == "cpu"
        assert (results[key] - expected[key]).norm() < 0.02 * expected[key].norm()


@needs_gpu
@pytest.mark.parametrize("name", ["hdngan_flair", "4dflow_wgan", "mrpet_vascular"])
def test_each_bundle_trains_on_a_gpu(run_configs, tmp_path, name, request):
    fixture_name = {
        "hdngan_flair": "clean_scan_directory",
        "4dflow_wgan": "flow_pair_directory",
        "mrpet_vascular": "stroke_cohort",
    }[name]
    paths = {"dataset_dir": request.getfixturevalue(fixture_name), "output_dir": tmp_path}
    run_configs(find_bundle_root(name), "train", "smoke", **paths, device="cuda")
    assert relumen.load(name, weights=tmp_path / "models/model.pt", device="cpu").weights_sha256
