"""Retry requests to the Hugging Face Hub, and turn their failures into clear errors."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from huggingface_hub import errors
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from scar_datasets.errors import StoreError

_Result = TypeVar("_Result")
RETRIES = 5
UNSTATED_WAIT = 61
"""Seconds to wait when a rate limit names no time. The retries then span its 5-minute window."""
# Xet, the default transfer of large files, raises built-in errors with the status in their text.
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3})")
_FAILURES = (
    httpx.HTTPError,
    OSError,
    RuntimeError,
    ValueError,
    errors.EntryNotFoundError,
    errors.XetDownloadError,
)


@contextmanager
def explaining_failure(what: str) -> Iterator[None]:
    """Raise StoreError if a request for `what`, a repository or one of its files, fails."""
    try:
        yield
    except errors.GatedRepoError as error:
        raise StoreError(
            f"{what} is gated. Ask for access on the repository's page, and sign in with"
            " `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        message = f"{what} is not on the Hub, or is private; `hf auth login` signs in."
        raise StoreError(message) from error
    except _FAILURES as error:
        raise StoreError(f"The request for {what} failed: {_unwrapped(error)}") from error


def with_retries(what: str, call: Callable[..., _Result], *given: Any, **named: Any) -> _Result:
    """Call a method of `HfApi`, and again if the Hub is busy or the connection breaks.

    The client's `http_backoff` does this for a single request, but most methods do not use it.

    Raises:
        StoreError: The request for `what` was refused, or failed every time.
    """
    with explaining_failure(what):
        for attempt in range(RETRIES):
            try:
                return call(*given, **named)
            except _FAILURES as error:
                if (wait := _seconds_to_wait(_unwrapped(error), 2**attempt)) is None:
                    raise
            logging.getLogger(__name__).warning("The Hub is busy. Trying again in %d s.", wait)
            time.sleep(wait)
        return call(*given, **named)


def _unwrapped(error: Exception) -> Exception:
    """The client wraps a failed upload or download in an error that has no status."""
    if isinstance(error.__cause__, httpx.HTTPError) and not hasattr(error, "response"):
        return error.__cause__
    return error


def _seconds_to_wait(error: Exception, default: int) -> int | None:
    """How long until another attempt is worth making, or None if it is not."""
    if (response := getattr(error, "response", None)) is not None:
        status, headers = response.status_code, response.headers
    elif found := _XET_STATUS.search(str(error)):
        status, headers = int(found[1]), {}
    else:
        broken = isinstance(error, httpx.TransportError | ConnectionError | TimeoutError)
        return default if broken and not isinstance(error, errors.OfflineModeIsEnabled) else None
    if status not in (408, 429) and status < 500:
        return None
    # Every answer has a RateLimit header. It gives the wait only once no request remains.
    if status == 429 and (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
        return limit.reset_in_seconds + 1
    if headers.get("Retry-After", "").isdigit():
        return int(headers["Retry-After"]) + 1
    return UNSTATED_WAIT if status == 429 else default
