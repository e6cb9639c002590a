from .adversarial import (
    AdversarialLoss,
    CrossEntropyAdversarialLoss,
    WassersteinLoss,
    create_adversarial_loss,
)
from .masked import compute_masked_mean
from .penalty import WeightPenalty, sum_squared_weights
from .perceptual import FeatureDistance, PooledFeatureDistance
from .vessels import compute_soft_cldice_loss, compute_vesselness_loss

__all__ = [
    "AdversarialLoss",
    "CrossEntropyAdversarialLoss",
    "FeatureDistance",
    "PooledFeatureDistance",
    "WassersteinLoss",
    "WeightPenalty",
    "compute_masked_mean",
    "compute_soft_cldice_loss",
    "compute_vesselness_loss",
    "create_adversarial_loss",
    "sum_squared_weights",
]
