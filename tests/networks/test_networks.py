import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from relumen import RelumenError
from relumen.networks.kernel_upsampler import KernelUpsampler
from relumen.networks.residual_net import ResidualNet
from relumen.networks.slice_discriminator import SliceDiscriminator
from relumen.networks.vgg import load_vgg16
from relumen.runtime.device import use_mixed_precision
from relumen.transforms.upsampling import upsample_linear


@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 400))
def test_slab_output_and_gradient_match_full_volume_convolution(shape, slab_voxels):
    torch.manual_seed(0)
    network = ResidualNet(2, 4, blocks=2, slab_voxels=slab_voxels)
    torch.nn.init.normal_(network.head.weight)
    volume = torch.randn(2, 2, *shape, requires_grad=True)
    features = network.stem(volume)
    for block in network.blocks:
        features = features + block.second(block.first(features).relu())
    results = network(volume), network.head(features)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(r.square().sum(), volume) for r in results))


@pytest.mark.parametrize("axis", [1, 2])
def test_slabs_with_disjoint_foregrounds_are_independent(axis):
    torch.manual_seed(0)
    network = ResidualNet(1, 4, blocks=1, slab_voxels=8 * 96 * 96)
    torch.nn.init.normal_(network.head.weight)
    volume = torch.randn(1, 1, 16, 96, 96)
    foreground_mask = torch.zeros(16, 96, 96, dtype=torch.bool)
    foreground_mask[:8, :32, :32] = True
    foreground_mask[8:] = foreground_mask[:8].flip(axis)
    result = network(volume, foreground_mask)[..., :8, :32, :32]
    torch.testing.assert_close(result, network(volume[..., :8, :32, :32]))


def test_every_discriminator_layer_has_a_spectral_norm_of_one():
    critic = SliceDiscriminator(32, channels=4, hidden=8)
    layers = [layer for layer in critic if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    assert len(layers) == 10
    for layer in layers:
        norm = torch.linalg.matrix_norm(layer.weight.detach().flatten(1), 2)
        assert norm.item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_cpu_uses_bfloat16_only_with_native_support(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    with use_mixed_precision(torch.device("cpu")):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype


def test_load_vgg16_rejects_invalid_and_missing_files(tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "other.safetensors")
    for name in ("other.safetensors", "missing.safetensors"):
        with pytest.raises(RelumenError, match=name):
            load_vgg16(tmp_path / name)


def test_kernel_upsampler_is_initially_trilinear_and_zero_outside_selection():
    field = torch.randn(2, 3, 4, 5, 6)
    is_selected = torch.rand(2, 4, 5, 6) < 0.5
    result = KernelUpsampler(7, 16)(
        field, is_selected.nonzero(), torch.randn(int(is_selected.sum()), 7)
    )
    upsampled_mask = torch.nn.functional.interpolate(is_selected[:, None].float(), scale_factor=2)
    torch.testing.assert_close(result, upsample_linear(field) * upsampled_mask)


def test_foreground_mask_preserves_interior_and_skips_background():
    torch.manual_seed(0)
    network = ResidualNet(2, 4, blocks=1, slab_voxels=1800)
    volume = torch.randn(1, 2, 24, 30, 28)
    torch.nn.init.normal_(network.head.weight)
    x, y, z = torch.meshgrid(*(torch.arange(n) - n // 2 for n in (24, 30, 28)), indexing="ij")
    distances = torch.maximum((y - x / 2).abs(), (z + x / 3).abs())
    result = network(volume, distances < 8)[0, 0]
    inner = distances < 3.5
    torch.testing.assert_close(result[inner], network(volume)[0, 0][inner])
    assert (result == 0).float().mean() > 0.5
