"""What the three evaluators share."""
