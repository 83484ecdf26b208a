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
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.brains.alignment import align
from scar_datasets.brains.conventions import as_labelling
from scar_datasets.brains.prepare import prepare
from scar_datasets.brains.shelf import pack
from scar_datasets.inputs.images import Volume
from scar_datasets.inputs.label_maps import read_labels
from scar_datasets.inputs.scans import read_scan

SMOOTHING_MM = 0.65


def smoothed(regions: Volume) -> Volume:
    """The labels at 0.5 mm, without steps. The scan lies square to the image, so its steps would
    line up with every subject's voxels, and make counts jump."""
    padded = np.pad(regions.voxels, 4)
    best = np.zeros([2 * side for side in padded.shape], np.float32)
    fine = np.zeros(best.shape, np.uint8)
    for label, tight in enumerate([(slice(None),) * 3, *ndimage.find_objects(padded)]):
        if tight:
            box = tight if label == 0 else tuple(slice(s.start - 3, s.stop + 3) for s in tight)
            share = np.kron(np.float32(padded[box] == label), np.ones((2, 2, 2), np.float32))
            share = ndimage.gaussian_filter(share, 2 * SMOOTHING_MM)
            place = tight if label == 0 else tuple(slice(2 * s.start, 2 * s.stop) for s in box)
            fine[place][share > best[place]] = label
            np.maximum(best[place], share, out=best[place])
    return Volume(fine, regions.affine @ from_matvec(np.eye(3) / 2, np.full(3, -4.25)))


def build(scan: Path, samseg: Path, work: Path, output: Path) -> None:
    if not (labels := work / "seg.mgz").exists():
        subprocess.run([samseg, "-i", scan, "-o", work, "--threads", "1"], check=True)
    labelling = as_labelling(read_labels(labels), labels)
    prepared = prepare(
        read_scan(scan), labelling._replace(regions=smoothed(labelling.regions)), scan
    )
    atlas, brain = load_atlas(), prepared.brain
    frame = align(brain, scan)
    size = atlas.variation.mean_scale / np.linalg.norm(frame[:3, :3], axis=0)

    usual = atlas.brain.parcels
    nearest = ndimage.distance_transform_edt(
        usual == 0, return_distances=False, return_indices=True
    )
    cortex = brain.regions.where(tissue=["cortex"], group="cerebrum")[brain.labels.coarse()]
    points = apply_affine(np.linalg.inv(frame), np.argwhere(cortex)).T
    parcels = np.zeros(cortex.shape, np.uint8)
    parcels[cortex] = ndimage.map_coordinates(usual[*nearest], points, order=0, mode="nearest")
    brain = replace(brain, parcels=parcels, parcellation="muse")
    np.savez_compressed(output, packed=np.array([pack(brain, scan, size.round(3))]))


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
