import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import relumen
from relumen.runtime import InferenceEngine
from relumen.runtime.cpu_convolution import CpuConv3d, supports_int8

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not supports_int8(CPU), reason="the CPU lacks AVX2")


@torch.inference_mode()
def measure_relative_error(volume, int8, stride=1):
    """Return the median error against float64, relative to the median output."""
    layer = torch.nn.Conv3d(32, 40, 3, stride, 1, bias=False)
    exact = torch.nn.functional.conv3d(volume.double(), layer.weight.double(), None, stride, 1)
    return (
        (CpuConv3d.convert(layer, int8)(volume) - exact).abs().median() / exact.abs().median()
    ).item()


@needs_int8
@given(
    st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 2), st.integers(-6, 6), st.integers(-3, 3)
)
def test_int8_is_within_two_percent_at_any_shape_and_scale(shape, stride, exponent, offset):
    torch.manual_seed(0)
    volume = (torch.randn(2, 32, *shape) + offset) * 10.0**exponent
    assert 1e-4 < measure_relative_error(volume, True, stride) < 0.02
    assert measure_relative_error(volume, False, stride) < 1e-5


@needs_int8
@torch.no_grad()
def test_int8_does_not_overflow_at_maximum_values():
    layer = torch.nn.Conv3d(32, 32, 3, bias=False)
    layer.weight.fill_(1)
    result = CpuConv3d.convert(layer, int8=True)(torch.ones(1, 32, 3, 3, 3))
    assert result.min().item() == pytest.approx(32 * 27, rel=1e-3)


@needs_int8
def test_int8_falls_back_on_outliers():
    volume = torch.randn(1, 32, 12, 12, 12)
    volume[0, 3, 5, 5, 5] = 1e3
    assert measure_relative_error(volume, True) < 1e-5


@needs_int8
@torch.no_grad()
def test_modified_and_copied_weights_are_packed_again():
    layer = CpuConv3d.convert(torch.nn.Conv3d(32, 32, 3, bias=False), int8=True)
    volume = torch.randn(1, 32, 4, 4, 4)
    before = layer(volume)
    layer.weight.neg_()
    torch.testing.assert_close(layer(volume), -before)
    torch.testing.assert_close(copy.deepcopy(layer)(volume), -before)


@needs_int8
@pytest.mark.parametrize(
    ("settings", "is_exact"),
    [
        ({}, False),
        ({"precision": "half"}, True),
        ({"precision": "float32"}, True),
        ({"amp": False}, True),
    ],
)
def test_precision_selects_int8_and_preserves_state_dict(settings, is_exact):
    network = torch.nn.Sequential(torch.nn.Conv3d(32, 32, 3))
    volume = torch.randn(1, 32, 5, 5, 5)
    expected = network(volume)
    keys = list(network.state_dict())
    InferenceEngine(CPU, **settings).prepare_network(network)
    assert list(network.state_dict()) == keys
    with torch.no_grad():
        assert torch.allclose(network(volume), expected, atol=1e-4) == is_exact


def test_an_unknown_precision_is_rejected():
    with pytest.raises(relumen.RelumenError, match="'int8', 'half' or 'float32', got 'int4'"):
        relumen.load("hdngan_flair", precision="int4")


@pytest.mark.parametrize("precision", ["int8", "float32"])
@torch.no_grad()
def test_edge_padding_and_subclasses_keep_their_behaviour(precision):
    class NegatedConv3d(torch.nn.Conv3d):
        def forward(self, volume):
            return -super().forward(volume)

    padded = torch.nn.Conv3d(32, 32, 3, padding=(1, 2, 0), padding_mode="replicate")
    network = torch.nn.Sequential(padded, NegatedConv3d(32, 32, 1))
    volume = 1 + torch.randn(1, 32, 4, 5, 6)
    expected = network(volume)
    InferenceEngine(CPU, precision).prepare_network(network)
    assert (network(volume) - expected).norm() < 0.02 * expected.norm()
