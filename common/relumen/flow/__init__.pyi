from .settings import FlowSettings

__all__ = ["FlowSettings"]
