"""The ways in which variables reach the image. `effect.py` has their interface."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
