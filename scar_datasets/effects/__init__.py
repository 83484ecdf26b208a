"""The ways in which variables reach the image. `effect.py` has their interface."""
