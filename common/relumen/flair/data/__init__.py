"""FLAIR references, and their discovery."""
