import pytest
import torch

from relumen.losses import perceptual
from relumen.networks.vgg import Vgg16Features


@pytest.fixture
def distance(monkeypatch):
    """Use random filters, which also distinguish textures."""
    torch.manual_seed(0)
    with torch.device("meta"):
        vgg = Vgg16Features()
    for layer in vgg.features.to_empty(device="cpu").requires_grad_(False):
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
            layer.bias.zero_()
    monkeypatch.setattr(perceptual, "load_vgg16", lambda _: vgg)
    return perceptual.PooledFeatureDistance("unused", "cpu")


def test_distance_depends_on_texture_amplitude_not_position(distance):
    reference, other_texture = 0.5 + 0.1 * torch.randn(2, 1, 8, 32, 32)
    uniform = torch.full_like(reference, 0.5)
    assert distance(reference, reference) == 0
    assert distance(other_texture, reference) < distance(uniform, reference) / 3


def test_gradient_increases_missing_texture(distance):
    reference = 0.5 + 0.1 * torch.randn(1, 8, 32, 32)
    texture = torch.randn(1, 8, 32, 32)
    amplitude = torch.tensor(0.03, requires_grad=True)
    distance(0.5 + amplitude * texture, reference).backward()
    assert amplitude.grad < 0
