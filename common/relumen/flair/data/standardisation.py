"""The intensity standardisation of the HDnGAN paper."""

import torch
from torch import Tensor


def standardise(volume: Tensor, noisy: Tensor, brain: Tensor) -> Tensor:
    """Z-score `volume` inside `brain`, by the mean and standard deviation of `noisy` there."""
    std, mean = torch.std_mean(noisy[brain])
    return (volume - mean) / std.clamp_min(torch.finfo(volume.dtype).tiny) * brain
