from .discovery import ScanFiles, find_scans
from .scans import Scan, load_scan
from .standardisation import standardise

__all__ = ["Scan", "ScanFiles", "find_scans", "load_scan", "standardise"]
