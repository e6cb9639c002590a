"""Training samples, losses and critic inputs of the FLAIR denoisers."""
