from .generators import (
    FlowNetGenerator,
    Generator,
    LowResolutionBatch,
    LumenGenerator,
    PaperGenerator,
    TrainingModel,
    estimate_brightness_scale,
)

__all__ = [
    "FlowNetGenerator",
    "Generator",
    "LowResolutionBatch",
    "LumenGenerator",
    "PaperGenerator",
    "TrainingModel",
    "estimate_brightness_scale",
]
