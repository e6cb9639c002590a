"""Volumes, k-space, sinograms, flow series and quality warnings: types without file I/O."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
