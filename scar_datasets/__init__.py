"""Realistic 3D brain MRI from a causal graph, with the true graph and exact counterfactuals.

Here and in each folder, `__init__.pyi` lists the public names. They are imported when first used,
so that the command line starts at once.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
