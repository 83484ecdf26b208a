"""Read and check what users give: numbers, names, tables, graphs and scans."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
