"""Simulated acquisitions and phantoms."""
