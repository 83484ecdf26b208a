"""White-matter hyperintensities."""
