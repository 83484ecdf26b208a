"""The stored format of a dataset, and how it is read."""
