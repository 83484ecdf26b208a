"""The layout of nnU-Net and of the Medical Segmentation Decathlon."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from scar_datasets.errors import ScarError
from scar_datasets.inputs.scan_names import parse_name

LABEL_FOLDERS = {"imagesTr": "labelsTr", "imagesTs": "labelsTs", "imagesVal": "labelsVal"}
"""Each folder of images, and the folder of their labels beside it."""
MAX_BYTES = 2**26


@dataclass(frozen=True)
class Description:
    """What a `dataset.json` says. Without one, both are empty."""

    channels: dict[int, str | None] = field(default_factory=dict)
    """Each channel's role, or None if its name is not one that we know."""
    labels: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Each name's label, or its labels if it is a region made of several."""


def read_description(folder: Path) -> Description:
    """Read `folder/dataset.json`, of either version of nnU-Net.

    Raises:
        ScarError: If the file is there but is not such a description.
    """
    path = folder / "dataset.json"
    if not path.is_file():
        return Description()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it has more than {MAX_BYTES} bytes")
        content = json.loads(path.read_bytes())
        channels = content.get("channel_names") or content.get("modality") or {}
        labels = {}
        for key, value in content.get("labels", {}).items():
            name, ids = (value, key) if key.isdigit() else (key, value)  # version 1 is id to name
            labels[str(name)] = tuple(map(int, ids if isinstance(ids, list) else [ids]))
        return Description({int(n): parse_name(name).role for n, name in channels.items()}, labels)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ScarError(f"{path} is not a description of an nnU-Net dataset: {error}") from error
