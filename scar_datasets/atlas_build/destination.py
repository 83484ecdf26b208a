"""Claim the files of a build. An atlas is never replaced by a different one, even by force."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scar_datasets.anatomy.atlas import ATLAS_FILES, check_not_an_atlas
from scar_datasets.errors import AtlasError
from scar_datasets.outputs.files import remove_partial_files, sha256, write
from scar_datasets.outputs.record import RECORDS

_REGISTRATION = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.npz")


@contextmanager
def claim_atlas(
    output: Path, inputs: Iterable[Path | None], settings: object, force: bool
) -> Iterator[None]:
    """Claim an atlas, its check sheet and its work folder.

    An atlas that is there already must have been built from the same `inputs` and `settings`.
    """
    files, work = [path for path in inputs if path and path.is_file()], output.with_suffix(".work")
    if output.is_dir():
        raise AtlasError(f"{output} is a folder; an atlas is one file, such as {output}.npz.")
    if work == output or work.is_file():
        raise AtlasError(f"The build needs {work} for its work folder. Choose another output.")
    sources = json.dumps([sorted(map(sha256, files)), settings]).encode()
    digest = hashlib.sha256(sources).hexdigest().encode()
    note = output.parent / RECORDS / f"atlas-{output.name}.sources"
    if not note.is_file() or note.read_bytes() != digest:
        check_not_an_atlas(output)
    with ATLAS_FILES.claim(output, inputs=files, force=force):
        remove_partial_files(work)
        write(note, digest)
        try:
            yield
        finally:
            if not output.exists():
                note.unlink()


def remove_other_registrations(work: Path, used: Collection[Path]) -> None:
    """Delete the registrations of scans that are no longer among the inputs."""
    for path in set(work.glob("*.npz")) - set(used):
        if _REGISTRATION.fullmatch(path.name):
            path.unlink()
