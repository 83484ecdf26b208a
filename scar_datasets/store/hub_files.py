"""Read one commit of a dataset repository on the Hugging Face Hub."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from scar_datasets.errors import StoreError
from scar_datasets.store.manifest import MANIFEST, Manifest

_Result = TypeVar("_Result")
ATTEMPTS = 6
FIRST_WAIT, MAX_WAIT = 1.0, 300
_FAILURES = (httpx2.HTTPError, OSError, RuntimeError, EntryNotFoundError, HFValidationError)


@dataclass(frozen=True)
class HubFiles:
    """One commit of a dataset repository."""

    repo_id: str
    commit: str

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo_id}"

    @classmethod
    def pin(cls, repo_id: str, revision: str | None = None) -> "HubFiles":
        info = patiently(repo_id, HfApi().dataset_info, repo_id, revision=revision, expand=["sha"])
        return cls(repo_id, str(info.sha))

    def manifest(self) -> Manifest:
        return Manifest.from_bytes(self.whole(MANIFEST), self)

    def whole(self, path: str) -> bytes:
        return patiently(f"{self}/{path}", self._get, path, {}).content

    def read(self, path: str, size: int, start: int, stop: int) -> bytes:
        part = {"Range": f"bytes={start}-{stop - 1}"}
        response = patiently(f"{self}/{path}", self._get, path, part)
        total = response.headers.get("Content-Range", str(len(response.content))).split("/")[-1]
        if total != str(size):
            raise StoreError(f"{self}/{path} is damaged: it has {total} bytes, not {size}.")
        return response.content if response.status_code == 206 else response.content[start:stop]

    def local(self, path: str, folder: Path | None = None) -> Path:
        where = {"repo_type": "dataset", "revision": self.commit, "local_dir": folder}
        download = HfApi().hf_hub_download
        return Path(patiently(f"{self}/{path}", download, self.repo_id, path, **where))

    def _get(self, path: str, headers: dict[str, str]) -> httpx2.Response:
        response = http_backoff(
            "GET",
            hf_hub_url(self.repo_id, path, repo_type="dataset", revision=self.commit),
            headers=build_hf_headers() | headers,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            max_retries=0,
            follow_redirects=True,
        )
        hf_raise_for_status(response)
        return response


def patiently(what: str, request: Callable[..., _Result], *given: Any, **named: Any) -> _Result:
    """Make a request about `what`; repeat it if the Hub is busy or the connection breaks."""
    attempt = 0
    while True:
        try:
            return request(*given, **named)
        except RepositoryNotFoundError as error:
            message = f"{what} is not on the Hub, or is private; `hf auth login` signs in."
            raise StoreError(message) from error
        except _FAILURES as error:
            cause = _root(error)
            wait, attempt = _wait(cause, FIRST_WAIT * 2**attempt), attempt + 1
            if wait is None or attempt == ATTEMPTS:
                raise StoreError(f"The request for {what} failed: {cause}") from error
            time.sleep(wait)


def _root(error: Exception) -> Exception:
    """The client wraps a failed upload or download in an error that has no status."""
    if isinstance(error.__cause__, httpx2.HTTPError) and not isinstance(error, HfHubHTTPError):
        return error.__cause__
    return error


def _wait(error: Exception, default: float) -> float | None:
    """The seconds after which another attempt is worth making, if one is."""
    if isinstance(error, httpx2.TransportError):
        return default
    response = getattr(error, "response", None)
    if response is None or not (response.status_code == 429 or response.status_code >= 500):
        return None
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), MAX_WAIT) if asked.isdigit() else default
