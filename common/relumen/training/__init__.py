"""The trainer of all bundles, and its components."""
