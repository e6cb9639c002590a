"""Super-resolution of 4D flow MRI, by a generator trained as a Wasserstein GAN."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
