"""Push a stored dataset to the Hugging Face Hub, and pull one from it."""

import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, DatasetInfo, HfApi
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from scar_datasets.errors import StoreError
from scar_datasets.inputs.checks import one_of
from scar_datasets.outputs.files import write
from scar_datasets.publish.card_edits import for_hub, listing
from scar_datasets.publish.staging import check_same, publish, staging
from scar_datasets.store.files import LocalFiles
from scar_datasets.store.hub_files import HubFiles, patiently
from scar_datasets.store.manifest import CARD, FOLDERS, MANIFEST, Manifest, unit_of

UPLOAD_FILES, COMMIT_FILES = 16, 500
DOWNLOAD_THREADS = 8
MAX_FILES, MAX_FOLDER_FILES = 100_000, 10_000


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
    files, api = LocalFiles(Path(folder).expanduser().resolve()), HfApi()
    manifest = files.verify(ignore=(CARD,), progress=progress)
    _check_limits(manifest)
    ask = partial(patiently, repo_id, repo_type="dataset")
    url = ask(api.create_repo, repo_id, private=not public, exist_ok=True)
    repo_id = url.repo_id
    info = patiently(repo_id, api.dataset_info, repo_id)
    if not info.private and not public:
        raise StoreError(f"{repo_id} is public. To upload to it, say so with --public.")
    deletions = [*map(CommitOperationDelete, _displaced(repo_id, info, manifest, replace))]

    card = for_hub(files.local(CARD).read_bytes(), manifest, repo_id)
    additions = [CommitOperationAdd(p, files.root / p) for p in manifest.files if p != CARD]
    additions.append(CommitOperationAdd(CARD, card))
    additions.append(CommitOperationAdd(MANIFEST, manifest.with_file(CARD, card).to_bytes()))
    for start in tqdm(range(0, len(additions), UPLOAD_FILES), "Uploading", disable=not progress):
        batch = additions[start : start + UPLOAD_FILES]
        ask(api.preupload_lfs_files, repo_id, batch, free_memory=False)
    operations, message = [*deletions, *additions], "Upload a dataset made with scar-datasets"
    for start in range(0, len(operations), COMMIT_FILES):
        part = operations[start : start + COMMIT_FILES]
        ask(api.create_commit, repo_id, part, commit_message=message)
    if public and info.private:
        ask(api.update_repo_settings, repo_id, private=False)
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
    folder = Path(output).expanduser().resolve()
    remote = HubFiles.pin(repo_id.removeprefix("hf://datasets/"), revision)
    whole = remote.manifest()
    splits = [one_of("split", split, whole.splits, StoreError)] if split else [*whole.splits]
    formats = [one_of("format", n, whole.formats, StoreError) for n in formats or whole.formats]
    if (folder / MANIFEST).exists():
        held = LocalFiles(folder).manifest()
        check_same(folder, {"digest": held.digest}, {"digest": whole.digest})
        splits, formats = [*splits, *held.splits], [*formats, *held.formats]
    manifest = whole.subset(splits, formats)

    def fetch(path: str) -> None:
        checksum = manifest.files[path]
        if checksum.matches(folder / path):
            return
        if not checksum.matches(stage / path) and not checksum.matches(remote.local(path, stage)):
            (stage / path).unlink()
            raise StoreError(f"{remote}/{path} is damaged: its checksum is not the manifest's.")
        if "/" in path and (folder / unit_of(path)).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (stage / path).replace(folder / path)

    with staging(folder, {"digest": whole.digest}) as stage:
        paths = [path for path in manifest.files if path != CARD]
        bar: dict[str, Any] = {"desc": "Downloading", "unit": "file", "disable": not progress}
        thread_map(fetch, paths, max_workers=DOWNLOAD_THREADS, **bar)
        for unit in manifest.units:
            if (folder / unit).exists():
                shutil.rmtree(stage / unit, ignore_errors=True)
        card = remote.whole(CARD)
        card = card if manifest == whole else listing(card, manifest)
        write(stage / CARD, card)
        manifest = manifest.with_file(CARD, card)
        publish(folder, manifest)
    return manifest


def _displaced(repo_id: str, info: DatasetInfo, manifest: Manifest, replace: bool) -> list[str]:
    """The repository's data files that this dataset lacks. Other data needs `replace`."""
    present = {file.rfilename for file in info.siblings or ()} - {".gitattributes"}
    others = present - manifest.files.keys()
    stale = sorted(path for path in others if path.partition("/")[0] in FOLDERS.values())
    if MANIFEST in present:
        foreign = HubFiles(repo_id, str(info.sha)).manifest().digest != manifest.digest
    else:
        foreign = CARD in present or bool(others)
    if (foreign or stale) and not replace:
        raise StoreError(
            f"{repo_id} holds other data. Choose another name, or overwrite it with --replace."
        )
    return stale


def _check_limits(manifest: Manifest) -> None:
    paths = {parent for path in map(Path, manifest.files) for parent in (path, *path.parents[:-1])}
    fullest = max(Counter(path.parent for path in paths).values())
    if len(manifest.files) >= MAX_FILES or fullest > MAX_FOLDER_FILES:
        raise StoreError(
            f"The Hub takes fewer than {MAX_FILES} files in a repository and {MAX_FOLDER_FILES} in"
            " a folder. Generate fewer subjects for each repository, or fewer formats."
        )
