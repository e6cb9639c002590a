from .batch_simulator import FlairBatchSimulator
from .lesions import insert_lesions
from .noise import NoiseSimulator
from .phantom import generate_phantom

__all__ = ["FlairBatchSimulator", "NoiseSimulator", "generate_phantom", "insert_lesions"]
