"""Brains, their regions, and the atlas of how real brains vary."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
