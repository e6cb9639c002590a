"""Files to and from volumes, weights and tables."""
