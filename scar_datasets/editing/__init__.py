"""Apply effects to one scan, on its own grid. Begin at `edit`."""
