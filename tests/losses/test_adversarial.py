import torch
from torch.nn.functional import binary_cross_entropy

from relumen.losses.adversarial import CrossEntropyAdversarialLoss, create_adversarial_loss


def test_cross_entropy_loss_labels_real_as_one():
    real = torch.randn(5, 1)
    fake = torch.randn(5, 1)
    critic = torch.nn.Identity()
    labels = torch.cat([torch.ones(5, 1), torch.zeros(5, 1)])
    expected = binary_cross_entropy(torch.cat([real, fake]).sigmoid(), labels)
    loss = CrossEntropyAdversarialLoss()
    torch.testing.assert_close(loss.compute_critic_loss(critic, real, fake), expected)
    torch.testing.assert_close(
        loss.compute_generator_loss(critic, real, fake), -fake.sigmoid().log().mean()
    )


def test_vanilla_and_relativistic_losses_match_equations_6_and_7():
    real = torch.randn(5, 1)
    fake = torch.randn(5, 1)
    critic = torch.nn.Identity()
    vanilla = -(real.sigmoid().log() + (1 - fake.sigmoid()).log()).mean()
    torch.testing.assert_close(
        create_adversarial_loss("vanilla").compute_critic_loss(critic, real, fake), vanilla
    )
    loss = create_adversarial_loss("relativistic")
    real_probability = (real - fake.mean()).sigmoid()
    fake_probability = (fake - real.mean()).sigmoid()
    expected_critic_loss = -(real_probability * (1 - fake_probability)).log().mean()
    expected_generator_loss = -((1 - real_probability) * fake_probability).log().mean()
    torch.testing.assert_close(loss.compute_critic_loss(critic, real, fake), expected_critic_loss)
    torch.testing.assert_close(
        loss.compute_generator_loss(critic, real, fake), expected_generator_loss
    )


def test_gradient_penalty_norm_covers_all_sample_axes():
    real, fake = torch.randn(2, 4, 3, 2, 2, 2)
    critic = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24, 1))
    loss = create_adversarial_loss("wasserstein")
    penalty = 10 * (critic[1].weight.norm() - 1) ** 2
    expected = critic(fake).mean() - critic(real).mean() + penalty
    torch.testing.assert_close(loss.compute_critic_loss(critic, real, fake), expected)
    torch.testing.assert_close(
        loss.compute_generator_loss(critic, real, fake), -critic(fake).mean()
    )
