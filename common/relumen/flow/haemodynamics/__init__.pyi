from .analyser import HaemodynamicsAnalyser
from .cycle_buffer import CardiacCycleBuffer
from .lumen_graph import LumenGraph
from .plots import create_wall_surface, plot_haemodynamics
from .results import Haemodynamics
from .sections import LumenSectioner
from .wall import WallSurface, compute_slope_weights

__all__ = [
    "CardiacCycleBuffer",
    "Haemodynamics",
    "HaemodynamicsAnalyser",
    "LumenGraph",
    "LumenSectioner",
    "WallSurface",
    "compute_slope_weights",
    "create_wall_surface",
    "plot_haemodynamics",
]
