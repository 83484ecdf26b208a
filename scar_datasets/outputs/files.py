"""Write files so that an interruption never leaves half of one; lock and fingerprint them."""

import glob
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Protocol

from filelock import FileLock, Timeout

_PARTIAL = ".partial-"


class Watcher(Protocol):
    """Is told of each file that is written, and may refuse it. `claims.Claim` is the only kind."""

    def before_writing(self, path: Path) -> None: ...

    def before_replacing(self, path: Path, digest: Callable[[], str]) -> None: ...


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffixes, which replaces it on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    if claim := watcher.get():
        claim.before_writing(path)
    try:
        yield scratch
        if claim:
            claim.before_replacing(path, lambda: sha256(scratch))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path, *, nested: bool = False) -> None:
    """Delete what a killed process was writing. Hold the folder's lock."""
    for leftover in (folder.rglob if nested else folder.glob)(f"{_PARTIAL}*"):
        leftover.unlink(missing_ok=True)


def remove_partial_copies(folder: Path, pattern: str) -> None:
    """Delete what a killed process was writing to the files in `folder` that match `pattern`."""
    whole = PurePosixPath(pattern)
    copies = whole.with_name(f"{_PARTIAL}{'[0-9a-f]' * 8}-{whole.name}")
    for name in glob.glob(str(copies), root_dir=folder):  # noqa: PTH207
        (folder / name).unlink(missing_ok=True)


def remove_empty_folders(folder: Path, *, below: Path) -> None:
    """Delete `folder` and its parents for as long as they are empty, but never `below`."""
    with suppress(OSError):
        while folder != below:
            folder.rmdir()
            folder = folder.parent


def write(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def append(path: Path, content: bytes) -> None:
    """Add to a file in place, so that `tail -f` follows it. On a full disk, add nothing."""
    before = path.read_bytes() if path.exists() else b""
    if claim := watcher.get():
        claim.before_replacing(path, lambda: hashlib.sha256(before + content).hexdigest())
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError:
        os.truncate(path, len(before))
        raise


@contextmanager
def exclusive(lock: Path, refusal: Exception) -> Iterator[None]:
    """Hold the file `lock`, or raise `refusal` at once if another process does.

    Afterwards the file is gone, and so are the folders that were made for it, if they are empty.
    """
    existing = next(folder for folder in lock.parents if folder.exists())
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise refusal from None
    try:
        with held:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows refuses, but there filelock deletes it.
                    lock.unlink()
    finally:
        remove_empty_folders(lock.parent, below=existing)


def sha256(path: Path) -> str:
    """Return the hex digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
