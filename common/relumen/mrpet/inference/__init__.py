"""From a case to its results, and the checks on them."""
