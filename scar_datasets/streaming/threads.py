"""Rendering ahead in threads. The kernels release the GIL, so threads use several cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MAX_THREADS = 1024
Job = TypeVar("Job")
Result = TypeVar("Result")


def map_ahead(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int, extra: int = 0
) -> Iterator[Result]:
    """Like `map`, but threads work ahead of the caller: by two jobs each, and `extra` more.

    With one thread, the caller does each job when it asks for the result.

    >>> list(map_ahead(abs, [-1, -2, -3], threads=2))
    [1, 2, 3]
    """
    if threads == 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(threads, "scar")
    started: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            started.append(pool.submit(work, job))
            if len(started) > 2 * threads + extra:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        # The garbage collector may close this generator in one of the pool's own threads,
        # which could not wait for itself.
        pool.shutdown(wait=False, cancel_futures=True)
