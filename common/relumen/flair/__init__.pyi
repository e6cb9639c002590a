from .settings import FlairSettings

__all__ = ["FlairSettings"]
