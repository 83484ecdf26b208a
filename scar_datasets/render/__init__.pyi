from .grid import Window as Window
