"""Real people's scans, as the brains that subjects start from. Begin at `bank` and `sources`."""
