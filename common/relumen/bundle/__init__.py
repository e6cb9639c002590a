"""Loading a bundle, and validating the settings that users override."""
