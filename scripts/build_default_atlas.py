"""Build the bundled atlas from nilearn's MNI152 template and a folder of labelled IXI scans.

    pip install nilearn
    python scripts/build_default_atlas.py IXI_FIT_FOLDER OUTPUT.npz

A new atlas changes every subject, and stored datasets are tied to the old one's digest.
"""

import sys
import tempfile
from pathlib import Path

from nilearn.datasets import load_mni152_template

from scar_datasets.cli import main

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        template, notice = f"{scratch}/mni152.nii.gz", str(Path(__file__).parents[1] / "NOTICE")
        load_mni152_template(resolution=1).to_filename(template)
        inputs = ["--template", template, "--scans", sys.argv[1], "--credits", notice]
        main(["atlas", "build", *inputs, "-o", sys.argv[2]])
