"""Bring regions to the volumes that their equations give."""
