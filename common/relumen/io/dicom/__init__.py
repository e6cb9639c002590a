"""DICOM series to and from volumes. Nothing here logs or raises a header's identifiers."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
