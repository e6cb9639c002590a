"""Building the bundle zips and the Deploy applications."""
