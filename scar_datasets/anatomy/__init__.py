"""Brains, their regions, and the atlas of how real brains vary."""
