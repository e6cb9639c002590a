from .mesh_field import MeshField
from .time_series import open_cfd

__all__ = ["MeshField", "open_cfd"]
