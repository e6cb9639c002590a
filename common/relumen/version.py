"""The package's version. A bundle's zip has no distribution metadata to read it from."""

__version__ = "0.3.0"
