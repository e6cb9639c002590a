"""Adapters for BART and STIR, and phantoms independent of the package."""
