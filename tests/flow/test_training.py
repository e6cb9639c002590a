import numpy as np
import pytest
import torch
from scipy import ndimage

from relumen.flow.data.regions import split_wall_and_core
from relumen.flow.simulation.womersley_tube import WomersleyTube
from relumen.flow.training.losses import LumenCriticInput, compute_three_region_mse
from relumen.flow.training.shear_loss import compute_shear_loss
from relumen.networks.dense_generator import DenseGenerator, VolumeCritic


def test_paper_networks_match_published_parameter_counts():
    networks = DenseGenerator(), VolumeCritic()
    counts = [sum(p.numel() for p in network.parameters()) for network in networks]
    assert counts == [2_173_179, 1_523_937]


def test_core_matches_scipy_erosion_per_sample():
    lumen_mask = torch.rand(2, 1, 9, 8, 7, generator=torch.Generator().manual_seed(0)) < 0.85
    wall, core = split_wall_and_core(lumen_mask)
    np.testing.assert_array_equal(
        core[:, 0], [ndimage.binary_erosion(mask[0]) for mask in lumen_mask.numpy()]
    )
    assert torch.equal(wall ^ core, lumen_mask)


def test_regions_have_equal_weight_and_critic_input_is_masked():
    lumen_mask = torch.zeros(1, 1, 8, 8, 8, dtype=torch.bool)
    lumen_mask[..., 2:6, 2:6, 2:6] = True
    wall, core = split_wall_and_core(lumen_mask)
    batch = {"target": torch.zeros(1, 3, 8, 8, 8), "wall": wall, "core": core}
    outputs = {"pred": (1.0 + wall + 2 * core).expand(1, 3, 8, 8, 8)}
    assert compute_three_region_mse(outputs, batch) == pytest.approx(3 * (1 + 4 + 9))
    assert torch.equal(
        LumenCriticInput(8, 2.0)(outputs, batch)[1], outputs["pred"] * lumen_mask / 2
    )


def test_shear_loss_measures_slopes_at_predicted_and_target_walls():
    def create_tube_flow(radius, wall_slope):
        distances = WomersleyTube(
            28, np.full(3, 13.3), np.array([2.0, 1, 2]), radius
        ).compute_distances()
        depth = torch.from_numpy(radius - distances).float()[None, None]
        speed = wall_slope * (depth * (1 - depth / radius / 2)).relu()  # Poiseuille flow
        return torch.tensor([2, 1, 2]).view(1, 3, 1, 1, 1) / 3 * speed, depth

    target, depth = create_tube_flow(7, 1)
    wall = split_wall_and_core(depth > 0)[0]
    wall[:, :, :6] = wall[:, :, -6:] = False  # profiles are truncated at the boundary
    batch = {"target": target, "wall": wall, "lumen_fraction": (depth > 0).float()}

    def compute_relative_error(velocity, predicted_depth, has_slip=False):
        outputs = {"pred": velocity, "lumen_logit": 100 * predicted_depth}
        loss = compute_shear_loss(outputs, batch | {"has_slip": torch.tensor([has_slip])})
        return 0.1 * torch.expm1(loss * (wall.sum() + 150) / wall.sum())

    assert compute_relative_error(*create_tube_flow(7, 1.3)) == pytest.approx(0.3, abs=0.02)
    assert (
        compute_relative_error(*create_tube_flow(7.6, 1))
        < 0.1
        < 0.25
        < compute_relative_error(create_tube_flow(7.6, 1)[0], depth - 0.5)
    )
    assert compute_relative_error(*create_tube_flow(7, 1.3), has_slip=True) == 0
