"""Read one commit of a dataset repository on the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, httpx

from scar_datasets.errors import StoreError
from scar_datasets.store.hub_requests import explaining_failure, with_retries
from scar_datasets.store.manifest import MANIFEST, Manifest


@dataclass(frozen=True)
class HubFiles:
    """One commit of a dataset repository."""

    repo_id: str
    commit: str

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo_id}"

    @classmethod
    def at(cls, repo_id: str, revision: str | None = None) -> "HubFiles":
        """The commit that a branch or tag is at now; by default, the main branch."""
        about = HfApi().dataset_info
        info = with_retries(repo_id, about, repo_id, revision=revision, expand=["sha"])
        return cls(repo_id, str(info.sha))

    def manifest(self) -> Manifest:
        if (content := self.content(MANIFEST)) is None:
            raise StoreError(f"{self} is not a generated dataset: it has no {MANIFEST}.")
        return Manifest.from_bytes(content, self)

    def content(self, path: str) -> bytes | None:
        """A whole file, or None if the commit lacks it."""
        with explaining_failure(str(self)):
            try:
                return self._get(path, {}).content
            except EntryNotFoundError:
                return None

    def read(self, path: str, size: int, start: int, stop: int) -> bytes:
        with explaining_failure(f"{self}/{path}"):
            response = self._get(path, {"Range": f"bytes={start}-{stop - 1}"})
        total = response.headers.get("Content-Range", str(len(response.content))).split("/")[-1]
        if total != str(size):
            raise StoreError(f"{self}/{path} is damaged: it has {total} bytes, not {size}.")
        return response.content if response.status_code == 206 else response.content[start:stop]

    def local(self, path: str, folder: Path | None = None) -> Path:
        where = {"repo_type": "dataset", "revision": self.commit, "local_dir": folder}
        download = HfApi().hf_hub_download
        return Path(with_retries(f"{self}/{path}", download, self.repo_id, path, **where))

    def _get(self, path: str, headers: dict[str, str]) -> httpx.Response:
        response = http_backoff(
            "GET",
            hf_hub_url(self.repo_id, path, repo_type="dataset", revision=self.commit),
            headers=build_hf_headers() | headers,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            follow_redirects=True,
        )
        hf_raise_for_status(response)
        return response
