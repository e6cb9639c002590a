"""Adversarial losses, each with an objective for the critic and one for the generator."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.errors import RelumenError


class AdversarialLoss(Protocol):
    """Calls the critic itself, so that it can also penalise the critic's gradient."""

    def compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor: ...

    def compute_generator_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor: ...


class CrossEntropyAdversarialLoss:
    """Binary cross-entropy for the critic, and -log D(fake) for the generator."""

    def compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        real_logits, fake_logits = _score_in_one_batch(critic, real, fake)
        return (functional.softplus(-real_logits) + functional.softplus(fake_logits)).mean() / 2

    def compute_generator_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        return functional.softplus(-_score_in_one_batch(critic, real, fake)[1]).mean()


class VanillaAdversarialLoss(CrossEntropyAdversarialLoss):
    """Binary cross-entropy, with the critic's real and fake losses summed instead of averaged."""

    def compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        return 2 * super().compute_critic_loss(critic, real, fake)


class RelativisticAdversarialLoss:
    """Compares each real score with the mean fake score, and vice versa."""

    def compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        return _compute_ranking_loss(*_score_in_one_batch(critic, real, fake))

    def compute_generator_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        return _compute_ranking_loss(*reversed(_score_in_one_batch(critic, real, fake)))


@dataclass(frozen=True)
class WassersteinLoss:
    """The Wasserstein loss with a gradient penalty. The critic scores real examples higher."""

    penalty_weight: float = 10.0

    def compute_critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        real_scores, fake_scores = _score_in_one_batch(critic, real, fake)
        alpha = torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device)
        interpolated = fake.lerp(real, alpha).requires_grad_()
        (gradient,) = torch.autograd.grad(
            critic(interpolated).sum(), interpolated, create_graph=True
        )
        penalty: Tensor = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        return fake_scores.mean() - real_scores.mean() + self.penalty_weight * penalty

    def compute_generator_loss(self, critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
        scores: Tensor = critic(fake)
        return -scores.float().mean()


def create_adversarial_loss(name: str) -> AdversarialLoss:
    """Create the loss named `vanilla`, `relativistic` or `wasserstein`."""
    losses: dict[str, AdversarialLoss] = {
        "vanilla": VanillaAdversarialLoss(),
        "relativistic": RelativisticAdversarialLoss(),
        "wasserstein": WassersteinLoss(),
    }
    if name not in losses:
        raise RelumenError(f"adversarial_loss must be one of {', '.join(losses)}, got {name}")
    return losses[name]


def _compute_ranking_loss(higher: Tensor, lower: Tensor) -> Tensor:
    return (
        functional.softplus(lower.mean() - higher) + functional.softplus(lower - higher.mean())
    ).mean()


def _score_in_one_batch(critic: nn.Module, real: Tensor, fake: Tensor) -> tuple[Tensor, ...]:
    # In separate batches, batch normalisation would erase a difference in overall texture.
    logits: Tensor = critic(torch.cat([real, fake]))
    return logits.float().chunk(2)
