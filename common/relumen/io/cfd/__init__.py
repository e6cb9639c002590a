"""CFD results on a mesh, read one time step at a time and averaged over the voxels of a grid."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
