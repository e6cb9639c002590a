import torch
from hypothesis import given
from hypothesis import strategies as st

from relumen.inference.tiling import HaloInferer, PatchInferer
from relumen.networks.munet import MUNet


@given(st.tuples(*[st.integers(1, 30)] * 3), st.integers(1000, 9000))
def test_tiles_within_max_voxels_match_untiled_inference(shape, max_voxels):
    convolution = torch.nn.Conv3d(2, 3, 5, padding=2).requires_grad_(False)
    volume = torch.randn(1, 2, *shape)

    def convolve_tile(tile):
        assert tile[0, 0].numel() <= max_voxels
        return convolution(tile)

    torch.testing.assert_close(
        HaloInferer(max_voxels, 2)(volume, convolve_tile), convolution(volume)
    )


def test_munet_receptive_field_radius_is_19():
    torch.manual_seed(0)
    network = MUNet(8).double()
    volume = torch.randn(1, 1, 61, 8, 8, dtype=torch.float64, requires_grad=True)
    network(volume)[0, 0, 30].sum().backward()
    receptive_field = volume.grad[0, 0].abs().sum((1, 2)).nonzero()
    assert (receptive_field.min(), receptive_field.max()) == (30 - 19, 30 + 19)


@given(st.tuples(*[st.integers(1, 20)] * 3))
def test_tiles_and_patches_match_untiled_upsampling(shape):
    network = torch.nn.Sequential(torch.nn.Conv3d(2, 3, 5, padding=2), torch.nn.Upsample(None, 2))
    volume = torch.randn(1, 2, *shape)
    for inferer in (HaloInferer(1000, 2), PatchInferer(12, 2, batch_size=3)):
        torch.testing.assert_close(inferer(volume, network.requires_grad_(False)), network(volume))
