"""Read the files of a stored dataset, from a folder or from one commit on the Hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from scar_datasets.errors import StoreError
from scar_datasets.store.manifest import CARD, MANIFEST, MAX_BYTES, Manifest

STAGING = ".unfinished"


class Files(Protocol):
    def manifest(self) -> Manifest: ...

    def read(self, path: str, size: int, start: int, stop: int) -> bytes:
        """Some bytes of a file that should be `size` long."""

    def local(self, path: str) -> Path:
        """The file on this machine."""


@dataclass(frozen=True)
class LocalFiles:
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def manifest(self) -> Manifest:
        path = self.root / MANIFEST
        if path.is_file():
            with path.open("rb") as file:
                return Manifest.from_bytes(file.read(min(path.stat().st_size, MAX_BYTES)), self)
        if (self.root / STAGING).exists():
            raise StoreError(f"{self} is unfinished. To resume, run what wrote it again.")
        raise StoreError(f"{self} is not a generated dataset: it has no {MANIFEST}.")

    def read(self, path: str, size: int, start: int, stop: int) -> bytes:
        with self.local(path).open("rb") as file:
            if (found := file.seek(0, 2)) != size:
                raise StoreError(f"{self}/{path} is damaged: it has {found} bytes, not {size}.")
            file.seek(start)
            return file.read(stop - start)

    def local(self, path: str) -> Path:
        if not (self.root / path).is_file():
            raise StoreError(f"{self}/{path} is missing.")
        return self.root / path

    def verify(self, *, progress: bool = False) -> Manifest:
        """Check every file against the manifest, and that no other lies among the data.

        The card is the user's to edit, so it need only be there.
        """
        manifest, problems = self.manifest(), []
        for path in tqdm(manifest.files, "Verifying", unit="file", disable=not progress):
            if not (self.root / path).is_file():
                problems.append(f"{path} is missing")
            elif path != CARD and not manifest.files[path].matches(self.root / path):
                problems.append(f"{path} is changed or damaged")
        for unit in manifest.units:
            found = (f"{unit}/{file.name}" for file in (self.root / unit).glob("*.parquet"))
            problems += [f"{p} is not in the manifest" for p in found if p not in manifest.files]
        if problems:
            more = f"; and {len(problems) - 10} more" if len(problems) > 10 else ""
            raise StoreError(f"In {self}, {'; '.join(problems[:10])}{more}.")
        return manifest


def open_files(source: str | Path) -> Files:
    """Open a folder, or `hf://datasets/OWNER/NAME`, optionally with `@REVISION`."""
    if not (isinstance(source, str) and source.startswith("hf://")):
        return LocalFiles(Path(source).expanduser().resolve())
    if not (parts := re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@(.+?))?/?", source)):
        raise StoreError(
            f"{source!r} should be hf://datasets/OWNER/NAME, optionally with @REVISION."
        )
    from scar_datasets.store.hub_files import HubFiles

    return HubFiles.at(parts[1], parts[2])
