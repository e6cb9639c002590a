"""The dataset, losses and critic input for 4D flow training."""

from relumen.flow.training.dataset import FlowPatchDataset

__all__ = ["FlowPatchDataset"]
