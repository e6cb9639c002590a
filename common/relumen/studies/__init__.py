"""The papers' comparisons, run by `relumen study`."""
