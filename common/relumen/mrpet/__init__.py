"""What is particular to the MR-PET paper."""
