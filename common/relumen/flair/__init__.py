"""FLAIR denoising: the code specific to the hdngan_flair bundle."""
