"""Best labellings and honest posteriors for Markov random fields on images and graphs."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use, which keeps the command quick to start.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
