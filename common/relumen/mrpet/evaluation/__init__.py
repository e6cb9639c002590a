"""The MR-PET evaluator and its metrics."""
