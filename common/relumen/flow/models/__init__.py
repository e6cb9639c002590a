"""The 4D flow generators."""
