"""Gliomas: their growth, the room that they take, and their signal."""
