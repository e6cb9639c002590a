"""Training samples, losses, and the model that wraps the network."""
