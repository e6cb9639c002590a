from .settings import MrPetSettings, ReconstructionSettings

__all__ = ["MrPetSettings", "ReconstructionSettings"]
