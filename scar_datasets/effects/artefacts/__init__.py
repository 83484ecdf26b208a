"""Artefacts of a scan: motion, ghosts, thick slices and misregistration."""
