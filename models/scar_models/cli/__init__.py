"""The model commands of `scar`, which mounts them by name."""
