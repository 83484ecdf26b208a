"""The classes of a `tumor` map, which are those of BraTS 2023."""

NECROSIS, EDEMA, ENHANCING = 1, 2, 3
TUMOR_CLASSES = {"necrosis": NECROSIS, "edema": EDEMA, "enhancing": ENHANCING}
"""`necrosis` is all of the core that does not enhance."""
TUMOR_CORE = (NECROSIS, ENHANCING)
