"""Blinded images for a reader study, and the analysis of its scores."""
