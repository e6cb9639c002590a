from .procedural import create_procedural_sources
from .sources import load_public_sources
from .subject import generate_subject
from .writer import write_raw_case

__all__ = ["create_procedural_sources", "generate_subject", "load_public_sources", "write_raw_case"]
