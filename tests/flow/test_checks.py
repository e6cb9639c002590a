import re

import numpy as np
import pytest
import torch

import relumen
from relumen import RelumenError
from relumen.flow.acquisition import Protocol, simulate_acquisition
from relumen.flow.simulation import RandomAcquisitionSimulator
from relumen.flow.simulation.magnitude import simulate_head_magnitude
from relumen.transforms.batch_random import BatchRandom, use_seed


@pytest.mark.parametrize(
    ("order", "signs"), [([1, 0, 2], [1, 1, 1]), ([0, 1, 2], [1, -1, 1]), ([2, 0, 1], [-1, 1, 1])]
)
def test_permuted_components_raise_and_suggested_setting_corrects_them(
    flow_predictor, systole_sample, order, signs
):
    velocity = systole_sample.inputs["velocity"].as_tensor()
    stored = velocity[order] * torch.tensor(signs).view(3, 1, 1, 1)
    with pytest.raises(RelumenError, match="swapped or flipped") as error:
        flow_predictor(stored)
    components = re.search(r"components=(\S+)", str(error.value))[1]
    corrected = relumen.load("4dflow_wgan", components=components)(stored)
    torch.testing.assert_close(corrected, flow_predictor(velocity))
    assert relumen.load("4dflow_wgan", skip_checks="directions")(stored).isfinite().all()


def test_remaining_aliasing_raises_unless_check_is_skipped(artery_flow):
    velocity = artery_flow[0][0]
    lumen = artery_flow[1][None]
    rng = np.random.default_rng(0)
    protocol = Protocol([0.55 * velocity.abs().max().item()], [10])
    aliased, _ = simulate_acquisition(velocity, simulate_head_magnitude(lumen, rng), protocol, rng)
    with pytest.raises(RelumenError, match=r"looks aliased.*skip_checks=aliasing"):
        relumen.load("4dflow_wgan", unwrap=False)(aliased)
    unchecked = relumen.load("4dflow_wgan", unwrap=False, skip_checks="aliasing,directions")
    assert unchecked(aliased).isfinite().all()


@pytest.mark.parametrize("seed", range(12))
def test_valid_scan_passes_checks_at_any_noise_level(flow_predictor, artery_flow, seed):
    velocity = artery_flow[0][seed % 2][None]
    random = BatchRandom(1, velocity.shape[2:], velocity.device)
    simulator = RandomAcquisitionSimulator(blood_snr=(1.5, 30))
    with use_seed(seed, velocity.device):
        disabled = torch.tensor(False)
        scan = simulator(velocity, artery_flow[1][None, None], disabled, disabled, random).scan
    assert flow_predictor(scan[0, :3]).isfinite().all()
