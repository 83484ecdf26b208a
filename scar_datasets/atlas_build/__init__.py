"""Build an atlas by registering scans. It is the package's only user of torch."""
