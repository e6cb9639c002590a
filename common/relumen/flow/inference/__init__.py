"""The steps from a cardiac cycle's stored velocities to super-resolved frames."""
