"""The record of which files a command wrote to a folder, by which it knows them again."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from scar_datasets.outputs.files import sha256, write

RECORDS = ".scar-outputs"
"""The hidden folder, beside the outputs, with a record for each command."""


class Record:
    """Lines of `[name, SHA-256]`, where a name is a path from `folder`, with forward slashes.

    A line is added before its file is put in place, and a name may have several. So wherever a
    process is killed, both the old and the new content are known.
    """

    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self.path = folder, folder / RECORDS / f"{command}.jsonl"
        self.digests: defaultdict[str, list[str]] = defaultdict(list)
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else []:
            with suppress(ValueError, TypeError):  # A kill or a full disk may cut a line short.
                name, digest = json.loads(line)
                parts = PureWindowsPath(name)
                if not parts.anchor and ".." not in parts.parts:
                    self.digests[name].append(digest)
        self._by_case = {name.casefold(): name for name in self.digests}

    def add(self, name: str, digest: str) -> None:
        """Note a file's next content. An empty digest says only that writing has begun."""
        self.digests[name].append(digest)
        with self.path.open("ab") as file:
            file.write(b"\n" + json.dumps([name, digest]).encode())

    def knows(self, name: str) -> bool:
        """Whether the command ever finished writing a file of this name."""
        return any(self.digests.get(name, ()))

    def is_untouched(self, name: str) -> bool:
        """Whether the file is there as the command wrote it."""
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            return False
        # macOS and Windows open one file under names that differ in case.
        other = self._by_case.get(name.casefold(), name)
        if name not in self.digests and _same_file(self.folder / other, path):
            name = other
        known = self.digests.get(name, [])
        return any(known) and sha256(path) in known

    def rewrite(self, names: set[str]) -> None:
        """Keep only these files, each with its latest content."""
        rows = [[name, [*filter(None, self.digests[name])][-1]] for name in sorted(names)]
        if rows:
            write(self.path, "\n".join(map(json.dumps, rows)).encode())
        else:
            self.path.unlink(missing_ok=True)


def _same_file(one: Path, other: Path) -> bool:
    return one.exists() and one.samefile(other)
