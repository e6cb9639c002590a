"""A critic with its optimiser, loss and input function."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.optim import Optimizer

from relumen.data.types import Tensors
from relumen.losses.adversarial import AdversarialLoss
from relumen.losses.penalty import sum_squared_weights
from relumen.runtime import distributed

CriticInputFunction = Callable[[Tensors, Tensors], tuple[Tensor, Tensor]]


@dataclass
class Adversary:
    """A critic and its training settings.

    Args:
        critic: Scores real and fake examples.
        optimizer: Updates the critic.
        adversarial_loss: The adversarial loss.
        critic_input: Maps outputs and a batch to real and fake examples, cropped in the same way.
        updates_per_step: Critic updates per generator update.
        l2_weight: The weight of the L2 penalty on the critic's parameters.
    """

    critic: nn.Module
    optimizer: Optimizer
    adversarial_loss: AdversarialLoss
    critic_input: CriticInputFunction
    updates_per_step: int = 1
    l2_weight: float = 0.0

    def __post_init__(self) -> None:
        self.objective: nn.Module = _CriticObjective(
            self.critic, self.adversarial_loss, self.l2_weight
        )

    def compute_critic_loss(self, outputs: Tensors, batch: Tensors) -> Tensor | None:
        """Compute the critic's loss, or return None if no rank has any example."""
        real, fake = self.critic_input(
            {name: value.detach() for name, value in outputs.items()}, batch
        )
        self.critic.requires_grad_(True)
        return self.objective(real, fake) if any(distributed.all_gather(len(real))) else None

    def compute_generator_loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        real, fake = self.critic_input(outputs, batch)
        self.critic.requires_grad_(False)
        if not len(real):
            return fake.sum()
        return self.adversarial_loss.compute_generator_loss(self.critic, real, fake)


class _CriticObjective(nn.Module):
    """Computes the loss and its gradient penalty in one forward pass, as data parallelism needs."""

    def __init__(
        self, critic: nn.Module, adversarial_loss: AdversarialLoss, l2_weight: float
    ) -> None:
        super().__init__()
        self.critic = critic
        self.adversarial_loss = adversarial_loss
        self.l2_weight = l2_weight

    def forward(self, real: Tensor, fake: Tensor) -> Tensor:
        if not len(real):  # the other ranks wait for this one's gradients
            return 0 * sum_squared_weights(self.critic)
        loss = self.adversarial_loss.compute_critic_loss(self.critic, real, fake)
        return loss + self.l2_weight * sum_squared_weights(self.critic) if self.l2_weight else loss
