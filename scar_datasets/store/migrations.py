"""Bring the manifests of earlier releases up to the current format. The files stay as they are."""

import json
from typing import Any

from scar_datasets.effects.tumor.classes import TUMOR_CLASSES


def migrate_manifest(content: dict[str, Any], version: int) -> None:
    """Update a manifest's JSON from the given format version, in place."""
    if version < 2:
        _split_render_version(content)


def _split_render_version(content: dict[str, Any]) -> None:
    """Format 1 had one version for all effects, and a tumor was the only extra map."""
    schema, version = content["schema"], content.pop("render_version")
    has_tumor, nodes = schema.pop("has_tumor"), json.loads(schema["dag"])["nodes"]
    schema["maps"] = {"tumor": TUMOR_CLASSES} if has_tumor else {}
    uses = {
        "anatomy": True,
        "contrasts": has_tumor or schema["channels"] != ["t1"],
        "tumor": has_tumor,
        "volume": any(node["kind"] == "region" and node["equation"] for node in nodes),
        "scan": any(node["id"].startswith("scan.") for node in nodes),
    }
    content["effect_versions"] = {effect: version for effect in uses if uses[effect]}
