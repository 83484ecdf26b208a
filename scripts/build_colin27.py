"""Label Colin27 with SAMSEG, and prepare it as the real brain that the package ships.

    apt-get download mricron-data && dpkg -x mricron-data*.deb mricron
    python -m venv samseg-venv && samseg-venv/bin/pip install samseg==0.4a0
    python scripts/build_colin27.py mricron/usr/share/mricron/templates/ch2.nii.gz \
        samseg-venv/bin/run_samseg WORK scar_datasets/brains/colin27.npz

SAMSEG takes about ten minutes on one core, and is skipped if WORK holds its result. It gives no
parcels, so the cortex takes the nearest ones of the template. The scan is in MNI space, which is
too large, so it is shown at the size of the atlas's mean head; its voxels stay as they are.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.brains.alignment import align
from scar_datasets.brains.conventions import as_labelling
from scar_datasets.brains.prepare import prepare
from scar_datasets.brains.shelf import pack
from scar_datasets.inputs.label_maps import read_labels
from scar_datasets.inputs.scans import read_scan


def build(scan: Path, samseg: Path, work: Path, output: Path) -> None:
    if not (labels := work / "seg.mgz").exists():
        subprocess.run([samseg, "-i", scan, "-o", work, "--threads", "1"], check=True)
    prepared = prepare(read_scan(scan), as_labelling(read_labels(labels), labels), scan)
    atlas, brain = load_atlas(), prepared.brain
    frame = align(brain, scan)
    size = atlas.variation.mean_scale / np.linalg.norm(frame[:3, :3], axis=0)

    usual = atlas.brain.parcels
    nearest = ndimage.distance_transform_edt(
        usual == 0, return_distances=False, return_indices=True
    )
    cortex = brain.regions.where(tissue=["cortex"], group="cerebrum")[brain.labels.coarse()]
    points = apply_affine(np.linalg.inv(frame), np.argwhere(cortex)).T
    prepared.parcels[cortex] = ndimage.map_coordinates(
        usual[*nearest], points, order=0, mode="nearest"
    )
    np.savez_compressed(output, packed=np.array([pack(prepared, "muse", scan, size.round(3))]))


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
