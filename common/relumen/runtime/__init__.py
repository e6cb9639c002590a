"""Devices, numerical precision, distributed processes and the inference engine."""

from relumen.runtime.engine import InferenceEngine, Precision

__all__ = ["InferenceEngine", "Precision"]
