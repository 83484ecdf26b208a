"""Grids, and the one pass over voxels with its kernels."""
