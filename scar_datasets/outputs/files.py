"""Write files so that an interruption never leaves half of one; lock and fingerprint them."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

_PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffixes, which replaces it on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path, *, nested: bool = False) -> None:
    """Delete what a killed process was writing. Hold the folder's lock."""
    for leftover in (folder.rglob if nested else folder.glob)(f"{_PARTIAL}*"):
        leftover.unlink(missing_ok=True)


def write(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def exclusive(lock: Path, refusal: Exception) -> Iterator[None]:
    """Hold the file `lock`, or raise `refusal` at once if another process does."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout:
        raise refusal from None


def sha256(path: Path) -> str:
    """Return the hex digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
