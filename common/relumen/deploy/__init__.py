"""The MONAI Deploy applications. They need the `deploy` extra, in a separate environment."""
