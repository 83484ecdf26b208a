"""Equations, their noise, and the model that they form. It knows nothing of brains."""
