"""Carry edits of the card between a folder and the Hub, and lose the text of neither.

Each side is compared with what it was when the two last met. If one has changed, its card is
taken. If both have, the Hub's is saved beside the folder's for the user to merge.
"""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from scar_datasets.errors import StoreError
from scar_datasets.outputs.files import write
from scar_datasets.publish.card_edits import for_folder, for_hub, listing
from scar_datasets.store.manifest import CARD, Checksum, Manifest

HUB_COPY = "README.hub.md"
LAST_SEEN = ".card-sync.json"
"""For each repository, the digests of its card and the folder's when they last met.

Until a card is edited there is no such file, since the manifest's checksum says as much.
"""


@dataclass(frozen=True)
class Cards:
    """The cards of one dataset in a folder and in a repository. One that is absent is None.

    `manifest` is the folder's and `hub_manifest` the repository's. Either may be of a part.
    """

    folder: Path
    manifest: Manifest
    local: bytes | None
    repo_id: str
    hub_manifest: Manifest
    hub: bytes | None

    def to_push(self) -> bytes:
        """The card that the repository should have after a push.

        Raises:
            StoreError: Both cards were edited, and the user has not merged them yet.
        """
        copy = self.folder / HUB_COPY
        if self._conflict():
            self._save_hub_copy()
            self._remember(self.hub, None)
        if copy.exists():
            raise StoreError(self._how_to_merge(copy))
        if self.hub is not None and not self._local_changed():
            return _relisted(self.hub, self.hub_manifest, self.manifest)
        return self._local_for_hub()

    def to_pull(self, wanted: Manifest) -> bytes:
        """The card that the folder should have once it holds `wanted`."""
        if self.local is None or (self._hub_changed() and not self._local_changed()):
            if self.hub is None:
                return listing(b"", wanted)
            return _relisted(self.hub, self.hub_manifest, wanted)
        return _relisted(self.local, self.manifest, wanted)

    def pulled(self, card: bytes, wanted: Manifest) -> Manifest:
        """Put `to_pull`'s card in the folder, and return `wanted` with the card's checksum."""
        unpushed = self._local_changed() and not self._agree()
        edited = self._is_edited()
        if self._conflict():
            logging.getLogger(__name__).warning(self._how_to_merge(self._save_hub_copy()))
        elif self.local and edited and self._hub_changed() and self._has_lines_the_hub_lacks():
            keep_replaced(self.folder, CARD, self.local)
        if card != self.local:
            write(self.folder / CARD, card)
        if edited or self._last_seen():
            self._remember(self.hub, None if unpushed else card)
        return _with_old_card(wanted, self.manifest) if edited else wanted.with_file(CARD, card)

    def pushed(self, card: bytes) -> None:
        """Note that the repository now has `to_push`'s card."""
        if card == self._local_for_hub() and (self._is_edited() or self._last_seen()):
            self._remember(card, self.local)

    def manifest_to_push(self, card: bytes) -> Manifest:
        """The manifest to upload with `to_push`'s card."""
        generated = for_folder(card, self.manifest, self.repo_id)
        if generated != card and self._is_as_written(generated):
            return self.manifest.with_file(CARD, card)
        return _with_old_card(self.manifest, self.hub_manifest)

    def _remember(self, hub: bytes | None, local: bytes | None) -> None:
        """Note the two cards as having met. `local` is None if it has edits yet to be pushed."""
        seen = self._all_seen() | {self.repo_id: {"hub": _digest(hub), "local": _digest(local)}}
        write(self.folder / LAST_SEEN, json.dumps(seen).encode())

    def _conflict(self) -> bool:
        return self._local_changed() and self._hub_changed() and not self._agree()

    def _agree(self) -> bool:
        return self.hub is not None and self.local in self._hub_as_local()

    def _local_changed(self) -> bool:
        if self.local is None:
            return False
        if seen := self._last_seen():
            return _digest(self.local) != seen["local"]
        return self._is_edited()

    def _hub_changed(self) -> bool:
        if self.hub is None:
            return False
        if seen := self._last_seen():
            return _digest(self.hub) != seen["hub"]
        return not any(map(self._is_as_written, self._hub_as_local()))

    def _is_edited(self) -> bool:
        return self.local is not None and not self._is_as_written(self.local)

    def _is_as_written(self, card: bytes) -> bool:
        return Checksum.of(card) == self.manifest.files.get(CARD)

    def _hub_as_local(self) -> list[bytes]:
        """The Hub's card as this folder would have it, if it was pulled or if it was generated."""
        card = _relisted(self.hub or b"", self.hub_manifest, self.manifest)
        return [card, for_folder(card, self.manifest, self.repo_id)]

    def _has_lines_the_hub_lacks(self) -> bool:
        lines = {line for card in self._hub_as_local() for line in card.splitlines()}
        return not lines.issuperset((self.local or b"").splitlines())

    def _local_for_hub(self) -> bytes:
        return for_hub(self.local or b"", self.manifest, self.repo_id)

    def _last_seen(self) -> dict[str, str | None] | None:
        return self._all_seen().get(self.repo_id)

    def _all_seen(self) -> dict[str, dict[str, str | None]]:
        path = self.folder / LAST_SEEN
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _save_hub_copy(self) -> Path:
        copy = self.folder / HUB_COPY
        if copy.exists() and copy.read_bytes() != self.hub:
            keep_replaced(self.folder, HUB_COPY, copy.read_bytes())
        write(copy, self.hub or b"")
        return copy

    def _how_to_merge(self, copy: Path) -> str:
        return (
            f"The card was edited both here and in {self.repo_id}. The Hub's is saved as {copy}."
            f" Copy what you want of it into {CARD}, and delete {HUB_COPY}; then you can push."
        )


def read_card(folder: Path) -> bytes | None:
    return (folder / CARD).read_bytes() if (folder / CARD).is_file() else None


def keep_replaced(folder: Path, name: str, content: bytes) -> None:
    """Save a file that is about to be replaced under a name of its own, and say where."""
    path = folder / name
    copy = path.with_stem(f"{path.stem}.replaced-{Checksum.of(content).sha256[:8]}")
    if not copy.exists():
        write(copy, content)
        logging.getLogger(__name__).warning("The %s that is replaced is kept as %s.", name, copy)


def _with_old_card(manifest: Manifest, old: Manifest) -> Manifest:
    """An edited card keeps its old checksum, which goes on showing that it was edited."""
    return replace(manifest, files=manifest.files | {CARD: old.files[CARD]})


def _relisted(card: bytes, before: Manifest, after: Manifest) -> bytes:
    return card if before.units == after.units else listing(card, after)


def _digest(card: bytes | None) -> str | None:
    return None if card is None else Checksum.of(card).sha256
