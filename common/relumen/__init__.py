"""Relumen: MONAI bundles that turn fast, noisy neurovascular scans into sharp ones."""

from relumen.bundle.loader import load
from relumen.errors import RelumenError
from relumen.version import __version__

__all__ = ["RelumenError", "__version__", "load"]
