"""The rule for users' files: without `force`, a command replaces only its own untouched outputs.

A command declares its `Outputs` and claims them before it starts work. While the claim is held,
each file that this thread writes there with `files.atomic`, `write` or `append` is recorded, so
that the next run knows it, and can tell whether the user has changed it since.
"""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from scar_datasets.errors import OutputError
from scar_datasets.outputs import files
from scar_datasets.outputs.record import RECORDS, Record

STEPS = ".steps"
"""The folder for the finished steps of an unfinished run. They are not outputs."""
NAMES_SHOWN = 5


@dataclass(frozen=True)
class Outputs:
    """The files that a command may write.

    Example:
        ```python
        SCORES = Outputs("score", ["report.md", "subjects/*.csv"])
        with SCORES.claim(folder, inputs=[estimates], force=force):
            files.write(folder / "report.md", work())
        ```
    """

    command: str
    """Names the record. One command does not replace the files of another."""
    names: Sequence[str] | None = None
    """Glob patterns in the output folder. With None, the output is one file and not a folder."""
    beside: Sequence[str] = ()
    """The endings of other files that go with the one file, and have its stem."""
    resumed: Sequence[str] = ()
    """Patterns of the files that a rerun reads and goes on from, so that they are never stale."""
    siblings: Sequence[str] = ()
    """Other commands that write some of the same files, whose untouched copies may be replaced."""
    recognise: Callable[[Path], bool] | None = None
    """Whether a file that has no record is the command's, since the first release kept none."""

    def check(self, output: Path, *, inputs: Iterable[Path] = (), force: bool = False) -> None:
        """Refuse as `claim` does, but take no lock and write nothing."""
        folder, outputs = self._in_folder(output)
        Claim(folder, outputs, inputs, force).check(folder, outputs)

    @contextmanager
    def claim(
        self, output: Path, *, inputs: Iterable[Path] = (), force: bool = False
    ) -> Iterator["Claim"]:
        """Check and lock the outputs. On success, delete what only earlier runs wrote.

        A claim inside another one's folder joins that one, and shares its record and its `force`.

        Args:
            output: The folder, or the one file.
            inputs: The files that the command reads. None is ever deleted as stale.
            force: Replace inputs, edited outputs and others' files too.

        Raises:
            OutputError: If such a file is in the way, or another process holds the claim.
        """
        folder, outputs = self._in_folder(output)
        outer = files.watcher.get()
        inside = Path(output) if self.names is None else folder / "any"
        if isinstance(outer, Claim) and outer.name(inside):
            outer.inputs |= _identities(inputs)
            outer.force |= force
            outer.begin(folder, outputs)
            yield outer
            return
        busy = OutputError(f"Another process is writing to {output}.")
        with files.exclusive(folder / RECORDS / f"{outputs.command}.lock", busy):
            claim = Claim(folder, outputs, inputs, force, whole_folder=self.names is not None)
            claim.begin(folder, outputs)
            for name, digests in claim.record.digests.items():
                if not digests[-1]:
                    files.remove_partial_copies(folder, glob.escape(name))
            token = files.watcher.set(claim)
            try:
                yield claim
            except BaseException:
                claim.give_up()
                raise
            finally:
                files.watcher.reset(token)
            claim.finish()

    def _in_folder(self, output: Path) -> tuple[Path, "Outputs"]:
        output = Path(output)
        if self.names is not None:
            return output, self
        command = f"{self.command}-{output.name}"
        stem = Path(output.name.removesuffix(".gz")).stem
        names = [output.name, *(stem + ending for ending in self.beside)]
        return output.parent, replace(self, command=command, names=[*map(glob.escape, names)])


class Claim:
    """One run's hold on its outputs."""

    def __init__(
        self,
        folder: Path,
        outputs: Outputs,
        inputs: Iterable[Path],
        force: bool,
        whole_folder: bool = True,
    ) -> None:
        self.folder, self.outputs, self.force = folder.resolve(), outputs, force
        self.inputs, self.record = _identities(inputs), Record(self.folder, outputs.command)
        self.written: list[str] = []
        """The names of the files that this run has written or taken over, in order."""
        self._siblings = [Record(self.folder, command) for command in outputs.siblings]
        self._spelled, self._whole_folder = folder.absolute(), whole_folder

    def name(self, path: Path) -> str | None:
        """The name of `path` in the record, or None if it is not among these outputs."""
        path = path.absolute()
        if (
            path.is_relative_to(self._spelled)
            and ".." not in path.parts[len(self._spelled.parts) :]
        ):
            inner = path.relative_to(self._spelled)
        elif (path := path.parent.resolve() / path.name).is_relative_to(self.folder):
            inner = path.relative_to(self.folder)
        else:
            return None
        name = inner.as_posix()
        declared = self._whole_folder or _matches(name, self.outputs.names or ())
        return name if declared and not {RECORDS, STEPS} & {*inner.parts} else None

    def check(self, folder: Path, outputs: Outputs) -> dict[Path, str | None]:
        """Raise unless `outputs` may be written. Returns each that exists, with its objection."""
        patterns = outputs.names or ()
        found = {folder / name for p in patterns for name in glob.glob(p, root_dir=folder)}  # noqa: PTH207
        for parent in {up for p in patterns for up in PurePosixPath(p).parents[:-1]}:
            if (folder / parent).is_file():
                raise OutputError(f"{folder / parent} is a file, where a folder must go.")
        objections = {path: self._objection(path, outputs.recognise) for path in sorted(found)}
        self._refuse(objections)
        return objections

    def begin(self, folder: Path, outputs: Outputs) -> None:
        """Check `outputs`, and clear away what a killed run was writing."""
        for path, objection in self.check(folder, outputs).items():
            name = self.name(path)
            resumed = _matches(path.relative_to(folder).as_posix(), outputs.resumed)
            if objection and resumed and not _identities([path]) & self.inputs:
                path.unlink()  # It was forced, and must not be read as an earlier step.
            elif name and not objection and (resumed or not self.record.knows(name)):
                self.record.add(name, files.sha256(path))
                self.written += [name] * resumed
        for pattern in outputs.names or ():
            files.remove_partial_copies(folder, pattern)

    def take_over(self, names: Sequence[str]) -> bool:
        """Count an interrupted run's files as this run's, if all of them are untouched."""
        if untouched := all(map(self.record.is_untouched, names)):
            self.written += names
            for name in names:  # The last line is the one that is kept.
                self.record.digests[name].append(files.sha256(self.folder / name))
        return untouched

    def before_writing(self, path: Path) -> None:
        if name := self.name(path):
            self.record.add(name, "")

    def before_replacing(self, path: Path, digest: Callable[[], str]) -> None:
        """Check again, since the user may have saved a file while the command ran."""
        if name := self.name(path):
            if os.path.lexists(path):
                self._refuse({path: self._objection(path)})
            self.record.add(name, digest())
            self.written.append(name)

    def finish(self) -> None:
        """Delete the untouched files that only earlier runs wrote."""
        current = set(self.written)
        needed = self.inputs | _identities(self.folder / name for name in current)
        for name in [name for name in self.record.digests if name not in current]:
            path = self.folder / name
            if self.record.is_untouched(name):
                if _identity(path) in needed:
                    self.take_over([name])
                elif not any(record.is_untouched(name) for record in self._siblings):
                    path.unlink()
            files.remove_empty_folders(path.parent, below=self.folder)
        self.record.rewrite(set(self.written))

    def give_up(self) -> None:
        """After a failure, leave nothing behind unless some file was finished."""
        for name in self.record.digests:
            files.remove_empty_folders((self.folder / name).parent, below=self.folder)
        if not any(map(self.record.knows, self.record.digests)):
            self.record.rewrite(set())

    def _objection(self, path: Path, recognise: Callable[[Path], bool] | None = None) -> str | None:
        """Why a file that exists is not ours to replace."""
        if path.exists() and not path.is_file():
            raise OutputError(f"{path} is a folder or a device, where a file must go.")
        name = self.name(path) or ""
        if _identities([path]) & self.inputs:
            return "is an input"
        if any(record.is_untouched(name) for record in (self.record, *self._siblings)):
            return None
        if self.record.knows(name):
            return "has been changed since this command wrote it"
        if recognise and not path.is_symlink() and recognise(path):
            return None
        return "was not written by this command"

    def _refuse(self, objections: dict[Path, str | None]) -> None:
        reasons = [f"{path} {why}" for path, why in objections.items() if why]
        if reasons and not self.force:
            more = f"; and {len(reasons) - NAMES_SHOWN} more" * (len(reasons) > NAMES_SHOWN)
            raise OutputError(
                f"{'; '.join(reasons[:NAMES_SHOWN])}{more}. Choose another output, or replace "
                f"{'it' if len(reasons) == 1 else 'them'} with --force (force=True in Python)."
            )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _identity(path: Path) -> object:
    """Equal for all spellings of one file, and all links to it. Some drives have no inodes."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def _identities(paths: Iterable[Path]) -> set[object]:
    return {_identity(Path(path)) for path in paths if os.path.isfile(path)}  # noqa: PTH113
