"""MR-PET references, and their discovery."""
