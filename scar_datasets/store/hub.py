"""Push to, pull from and read on the Hugging Face Hub."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, hf_hub_url
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff
from tqdm import tqdm

from scar_datasets.errors import StoreError
from scar_datasets.files import write
from scar_datasets.store.files import LocalFiles
from scar_datasets.store.manifest import CARD, FOLDERS, MANIFEST, Manifest, unit_of
from scar_datasets.store.staging import check_same, publish, staging

_Result = TypeVar("_Result")
ATTEMPTS = 6
FIRST_WAIT = 1.0
COMMIT_FILES = 500
MAX_FILES, MAX_FOLDER_FILES = 100_000, 10_000


@dataclass(frozen=True)
class HubFiles:
    """One commit of a dataset repository."""

    repo_id: str
    commit: str

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo_id}"

    @classmethod
    def pin(cls, repo_id: str, revision: str | None = None) -> "HubFiles":
        info = _call(
            partial(HfApi().dataset_info, repo_id, revision=revision, expand=["sha"]), repo_id
        )
        return cls(repo_id, str(info.sha))

    def manifest(self) -> Manifest:
        return Manifest.from_bytes(self._get(MANIFEST, {}).content, self)

    def read(self, path: str, size: int, start: int, stop: int) -> bytes:
        response = self._get(path, {"Range": f"bytes={start}-{stop - 1}"})
        total = response.headers.get("Content-Range", f"/{len(response.content)}").rpartition("/")[
            2
        ]
        if total != str(size):
            raise StoreError(f"{self}/{path} is damaged: it has {total} bytes, not {size}.")
        return response.content if response.status_code == 206 else response.content[start:stop]

    def local(self, path: str, folder: Path | None = None) -> Path:
        download = partial(
            HfApi().hf_hub_download, self.repo_id, path, repo_type="dataset", revision=self.commit
        )
        return Path(_call(partial(download, local_dir=folder), f"{self}/{path}"))

    def _get(self, path: str, headers: dict[str, str]) -> httpx2.Response:
        def get() -> httpx2.Response:
            url = hf_hub_url(self.repo_id, path, repo_type="dataset", revision=self.commit)
            response = http_backoff(
                "GET",
                url,
                headers=build_hf_headers() | headers,
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
                max_retries=0,
                follow_redirects=True,
            )
            hf_raise_for_status(response)
            return response

        return _call(get, f"{self}/{path}")


def push(
    folder: str | Path,
    repo_id: str,
    *,
    public: bool = False,
    replace: bool = False,
    progress: bool = False,
) -> str:
    """Upload the manifest's files, and return the repository's URL. Calling it again resumes.

    Args:
        public: Let anyone read the repository. Without it, one that is already public is refused.
        replace: Overwrite another dataset in the repository.
    """
    from scar_datasets.store.card import card_for_hub

    files, api = LocalFiles(Path(folder).resolve()), HfApi()
    manifest = files.verify(ignore=(CARD,), progress=progress)
    _check_limits(manifest)
    url = _call(
        partial(api.create_repo, repo_id, repo_type="dataset", private=not public, exist_ok=True),
        repo_id,
    )
    repo_id = url.repo_id
    info = _call(partial(api.dataset_info, repo_id), repo_id)
    if not info.private and not public:
        raise StoreError(f"{repo_id} is public. To upload to it, say so with --public.")
    present = {file.rfilename for file in info.siblings or ()} - {".gitattributes"}
    old = HubFiles(repo_id, str(info.sha)).manifest() if MANIFEST in present else None
    stale = sorted(
        p for p in present - manifest.files.keys() if p.partition("/")[0] in FOLDERS.values()
    )
    foreign = (
        old.digest != manifest.digest if old else CARD in present or present - manifest.files.keys()
    )
    if (foreign or stale) and not replace:
        raise StoreError(
            f"{repo_id} holds other data. Choose another name, or overwrite it with --replace."
        )

    card = card_for_hub(files.local(CARD).read_text("utf-8"), repo_id).encode()
    manifest = manifest.with_file(CARD, card)
    contents: dict[str, Path | bytes] = {
        path: files.root / path for path in manifest.files if path != CARD
    }
    contents |= {CARD: card, MANIFEST: manifest.to_bytes()}
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *map(CommitOperationDelete, stale)
    ]
    additions = [CommitOperationAdd(path, content) for path, content in contents.items()]
    for start in tqdm(range(0, len(additions), 16), "Uploading", disable=not progress):
        batch = additions[start : start + 16]
        _call(
            partial(
                api.preupload_lfs_files, repo_id, batch, repo_type="dataset", free_memory=False
            ),
            repo_id,
        )
    operations += additions
    for start in range(0, len(operations), COMMIT_FILES):
        commit = partial(
            api.create_commit,
            repo_id,
            operations[start : start + COMMIT_FILES],
            repo_type="dataset",
        )
        _call(partial(commit, commit_message="Upload a dataset made with scar-datasets"), repo_id)
    if public and info.private:
        _call(
            partial(api.update_repo_settings, repo_id, repo_type="dataset", private=False), repo_id
        )
    return str(url)


def pull(
    repo_id: str,
    output: str | Path,
    split: str | None = None,
    *,
    formats: Sequence[str] | None = None,
    revision: str | None = None,
    progress: bool = False,
) -> Manifest:
    """Download and verify a dataset, or one split or some formats of it. Calling it again resumes.

    A folder that holds another part of the same dataset gains this one.
    """
    from scar_datasets.store.card import card_for_subset

    folder, remote = (
        Path(output).resolve(),
        HubFiles.pin(repo_id.removeprefix("hf://datasets/"), revision),
    )
    whole = remote.manifest()
    splits, formats = [split] if split else [*whole.splits], [*(formats or whole.formats)]
    for name in [*splits, *formats]:
        if name not in [*whole.splits, *whole.formats]:
            raise StoreError(
                f"{repo_id} has no {name!r}, only {', '.join(whole.splits)} as"
                f" {', '.join(whole.formats)}."
            )
    if (folder / MANIFEST).exists():
        held = LocalFiles(folder).manifest()
        check_same(folder, {"digest": held.digest}, {"digest": whole.digest})
        splits, formats = [*splits, *held.splits], [*formats, *held.formats]
    manifest = whole.subset(splits, formats)
    with staging(folder, {"digest": whole.digest}) as stage:
        for path, checksum in tqdm(
            manifest.files.items(), "Downloading", unit="file", disable=not progress
        ):
            if path == CARD or checksum.matches(folder / path):
                continue
            if not checksum.matches(stage / path) and not checksum.matches(
                remote.local(path, stage)
            ):
                (stage / path).unlink()
                raise StoreError(f"{remote}/{path} is damaged: its checksum is not the manifest's.")
            if "/" in path and (folder / unit_of(path)).exists():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (stage / path).replace(folder / path)
        for unit in manifest.units:
            if (folder / unit).exists():
                shutil.rmtree(stage / unit, ignore_errors=True)
        card = remote._get(CARD, {}).content
        card = card if manifest == whole else card_for_subset(card.decode(), manifest).encode()
        write(stage / CARD, card)
        publish(folder, manifest := manifest.with_file(CARD, card))
    return manifest


def _check_limits(manifest: Manifest) -> None:
    paths = {parent for path in map(Path, manifest.files) for parent in (path, *path.parents[:-1])}
    if (
        len(manifest.files) >= MAX_FILES
        or max(Counter(path.parent for path in paths).values()) > MAX_FOLDER_FILES
    ):
        raise StoreError(
            f"The Hub takes fewer than {MAX_FILES} files in a repository and {MAX_FOLDER_FILES} in"
            " a folder. Generate fewer subjects for each repository, or fewer formats."
        )


def _call(request: Callable[[], _Result], what: object) -> _Result:
    """Make a request; wait and repeat it if the Hub is busy or the connection breaks."""
    for attempt in range(ATTEMPTS):
        try:
            return request()
        except RepositoryNotFoundError as error:
            raise StoreError(
                f"{what} is not on the Hub, or is private; `hf auth login` signs in."
            ) from error
        except (
            httpx2.HTTPError,
            OSError,
            RuntimeError,
            EntryNotFoundError,
            HFValidationError,
        ) as error:
            cause = (
                error.__cause__
                if isinstance(error.__cause__, httpx2.HTTPError)
                and not isinstance(error, HfHubHTTPError)
                else error
            )
            response = getattr(cause, "response", None)
            busy = response is not None and (
                response.status_code == 429 or response.status_code >= 500
            )
            if not (busy or isinstance(cause, httpx2.TransportError)) or attempt == ATTEMPTS - 1:
                raise StoreError(f"The request for {what} failed: {cause}") from error
            asked = response.headers.get("Retry-After", "") if response is not None else ""
            time.sleep(min(int(asked), 300) if asked.isdigit() else FIRST_WAIT * 2**attempt)
    raise AssertionError("unreachable")
