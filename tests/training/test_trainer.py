"""Tests of the trainer on a synthetic regression problem."""

import logging

import pytest
import torch
from ignite.engine import Events
from torch import nn

from relumen import RelumenError
from relumen.io.weights import read_tensors
from relumen.losses.adversarial import CrossEntropyAdversarialLoss
from relumen.training.adversary import Adversary
from relumen.training.checkpoints import CheckpointHandler
from relumen.training.curriculum import Plateau, Stage, Threshold
from relumen.training.optimizers import KernelMuon, get_non_kernel_parameters
from relumen.training.progress import ProgressHandler
from relumen.training.trainer import StagedTrainer

STAGES = (
    Stage("fit", {"mse": 1}, epochs=2, warmup_steps=2, decay_fraction=0.5),
    Stage("adversarial", {"mse": 1, "critic": 0.1}, epochs=2, lr_scale=0.5),
)


class DoublingDataset(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        x = torch.randn(2, 8, generator=torch.Generator().manual_seed(index))
        return {"x": x, "y": 2 * x}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Conv1d(2, 8, 1), nn.Dropout(0.05), nn.Conv1d(8, 2, 1))

    def forward(self, batch):
        return {"y": self.network(batch["x"]).float()}


def compute_mse(outputs, batch):
    return (outputs["y"] - batch["y"]).square().mean()


def create_trainer(
    output_directory,
    stages=STAGES,
    loss_function=compute_mse,
    seed=0,
    max_minutes=None,
    device="cpu",
    **checkpoint_settings,
):
    torch.manual_seed(seed)
    model = Model().to(device)
    critic = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4)).to(device)
    adversary = Adversary(
        critic,
        torch.optim.Adam(critic.parameters()),
        CrossEntropyAdversarialLoss(),
        critic_input=lambda outputs, batch: (batch["y"], outputs["y"]),
        updates_per_step=2,
    )
    return StagedTrainer(
        model,
        {"mse": loss_function},
        [KernelMuon(model, 0.1, 0.01), torch.optim.Adam(get_non_kernel_parameters(model), 0.01)],
        stages,
        DoublingDataset(),
        DoublingDataset(),
        batch_size=2,
        device=device,
        adversaries={"critic": adversary},
        ema_decay=0.5,
        max_gradient_norm=1.0,
        handlers=[
            CheckpointHandler(output_directory, **checkpoint_settings),
            ProgressHandler(max_minutes),
        ],
    )


def assert_same_run(first, second):
    expected_state, actual_state = (
        read_tensors(output_directory / "checkpoint.pt") for output_directory in (first, second)
    )
    assert expected_state["iteration"] == actual_state["iteration"] == 12
    assert expected_state["parts"]["curriculum"] == actual_state["parts"]["curriculum"]
    for component in ("model", "critic/critic"):
        torch.testing.assert_close(
            *(state["parts"][component]["network"] for state in (expected_state, actual_state)),
            rtol=0,
            atol=0,
        )
    for name in ("model", "last", "fit", "adversarial"):
        assert (first / f"models/{name}.pt").read_bytes() == (
            second / f"models/{name}.pt"
        ).read_bytes()


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        ),
    ],
)
def test_training_reduces_validation_loss(tmp_path, device):
    trainer = create_trainer(
        tmp_path, [Stage("fit", {"mse": 1}, 25, decay_fraction=0.5), STAGES[1]], device=device
    )
    trainer.run()
    history = trainer.curriculum.history["fit"]
    assert history[-1]["mse"] < 0.05 * history[0]["mse"]


@pytest.mark.parametrize("step", [1, 3, 5, 6, 7, 11])
def test_resumed_run_matches_uninterrupted_run(tmp_path, step):
    create_trainer(tmp_path / "uninterrupted").run()
    crashed = create_trainer(tmp_path / "crashed")
    crashed.add_event_handler(Events.ITERATION_STARTED(once=step + 1), lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        crashed.run()
    create_trainer(tmp_path / "crashed", seed=1).run()
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "crashed")


def test_time_limit_stops_at_any_step_and_resumes_exactly(tmp_path):
    create_trainer(tmp_path / "uninterrupted").run()
    for step in range(1, 13):
        trainer = create_trainer(tmp_path / "resumed", seed=step - 1, max_minutes=0)
        trainer.run()
        assert trainer.state.iteration == step
        assert (tmp_path / "resumed/models/model.pt").exists()
    create_trainer(tmp_path / "resumed").run()  # training is complete, so this must change nothing
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_best_and_last_weights_are_saved_separately(tmp_path):
    trainer = create_trainer(tmp_path, [Stage("fit", {"mse": 1}, 4)])
    losses = iter([3, 1, 2, 4])
    ema_weights = []

    def validate():
        trainer.state.metrics = {"loss": next(losses)}
        ema_weights.append(trainer.ema_model.network[0].weight.clone())

    trainer.validate = validate
    trainer.run()
    assert not torch.equal(ema_weights[1], ema_weights[3])
    assert torch.equal(read_tensors(tmp_path / "models/model.pt")["0.weight"], ema_weights[1])
    assert torch.equal(read_tensors(tmp_path / "models/last.pt")["0.weight"], ema_weights[3])


def test_stopping_criterion_ends_stage_early(tmp_path):
    early_stopping_stage = Stage(
        "fit", {"mse": 1}, 50, stopping_criterion=Threshold({"mse": -1}, epochs=2)
    )
    trainer = create_trainer(tmp_path, [early_stopping_stage, STAGES[1]])
    trainer.run()
    assert {name: len(epochs) for name, epochs in trainer.curriculum.history.items()} == {
        "fit": 2,
        "adversarial": 2,
    }


def test_stopping_criteria_evaluate_history():
    history = [{"loss": loss, "psnr": 31} for loss in (3, 1, 2, 2)]
    assert Plateau(patience=2)(history) and not Plateau(patience=3)(history)
    assert not Threshold({"psnr": 30, "loss": 5})(history)
    assert Threshold({"psnr": 30, "loss": 5}, require_all=False)(history)


def test_only_trainable_parameters_update_and_critic_trains_at_weight_zero(tmp_path):
    trainer = create_trainer(
        tmp_path, [Stage("s", {"mse": 1, "critic": 0}, 1, trainable=["network.2"])]
    )
    layers = [
        trainer.model.network[0],
        trainer.model.network[2],
        trainer.adversaries["critic"].critic[0],
    ]
    before = [layer.weight.clone() for layer in layers]
    trainer.run()
    assert [torch.equal(w, layer.weight) for w, layer in zip(before, layers, strict=True)] == [
        True,
        False,
        False,
    ]


def test_non_finite_loss_stops_run_and_preserves_checkpoint(tmp_path):
    trainer = create_trainer(
        tmp_path, loss_function=lambda *args: compute_mse(*args) / (trainer.state.iteration < 5)
    )
    with pytest.raises(RelumenError, match="not finite"):
        trainer.run()
    checkpoint = read_tensors(tmp_path / "checkpoint.pt")
    assert checkpoint["iteration"] == 3
    assert all(value.isfinite().all() for value in checkpoint["parts"]["averaged"].values())


def test_weights_without_a_checkpoint_are_not_overwritten(tmp_path):
    create_trainer(tmp_path).run()
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(RelumenError, match="choose another output_dir"):
        create_trainer(tmp_path)


def test_unknown_loss_name_is_rejected(tmp_path):
    with pytest.raises(RelumenError, match="weights has the unknown loss mes"):
        create_trainer(tmp_path, [Stage("fit", {"mes": 1}, 1)])


def test_progress_counts_down_to_zero(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "relumen"):
        create_trainer(tmp_path).run()
    assert caplog.messages[-1].startswith("adversarial, epoch 4, step 12, 0:00:00 left: validation")


def test_non_finite_gradient_is_not_checkpointed(tmp_path):
    calls = iter(range(100))

    def compute_singular_loss(outputs, batch):  # on an epoch's last step, before the checkpoint
        return compute_mse(outputs, batch) + (
            (0 * outputs["y"]).sum().sqrt() if next(calls) == 2 else 0
        )

    with pytest.raises(RelumenError, match="the gradient is not finite"):
        create_trainer(tmp_path, loss_function=compute_singular_loss).run()
    saved = read_tensors(tmp_path / "checkpoint.pt")["parts"]["model"]["network"]
    assert all(tensor.isfinite().all() for tensor in saved.values())


def test_kernel_muon_matches_torchs_muon():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv3d(4, 6, 3), nn.Conv3d(4, 6, 3), nn.Linear(5, 20))
    kernels = [layer.weight for layer in network]
    initial = [kernel.detach().flatten(1).clone() for kernel in kernels]
    matrices = [matrix.clone() for matrix in initial]
    optimizer = KernelMuon(network, 0.01, 0.1)
    reference = torch.optim.Muon(matrices, 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1).clone()
        optimizer.step()
        reference.step()
    for kernel, expected, start in zip(kernels, matrices, initial, strict=True):
        assert (kernel.flatten(1) - expected).norm() < 0.03 * (expected - start).norm()


def test_kernel_muon_limits_wide_kernels_and_scales_their_mean():
    def compute_step(**settings):
        torch.manual_seed(0)
        layer = nn.Conv3d(16, 8, 3)
        initial = layer.weight.detach().clone()
        layer.weight.grad = 1 + torch.randn_like(initial)
        KernelMuon(layer, 0.01, 0, **settings).step()
        return layer.weight.detach() - initial

    default_step = compute_step()
    torch.testing.assert_close(compute_step(max_fan_in=16 * 27 / 4), default_step / 2)
    mean = default_step.mean((2, 3, 4), keepdim=True)
    torch.testing.assert_close(compute_step(mean_step_scale=0.25), default_step - 0.75 * mean)
