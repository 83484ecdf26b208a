"""Rendering ahead in threads. The kernels release the GIL, so threads use several cores."""

import os
import threading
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
            started.append(pool.submit(_FORK_GUARD.run, work, job))
            if len(started) > 2 * threads + extra:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        # The garbage collector may close this generator in one of the pool's own threads,
        # which could not wait for itself.
        pool.shutdown(wait=False, cancel_futures=True)


class _ForkGuard:
    """Holds a fork back until no job is running.

    A `DataLoader` forks its workers, perhaps while another loader's threads render ahead. A lock
    that one of them held at that moment would stay locked in the worker for ever.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entrance, self._changed = threading.Lock(), threading.Condition()
        self._running: set[int] = set()

    def run(self, work: Callable[[Job], Result], job: Job) -> Result:
        with self._entrance, self._changed:
            self._running.add(threading.get_ident())
        try:
            return work(job)
        finally:
            with self._changed:
                self._running.remove(threading.get_ident())
                self._changed.notify_all()

    def close(self) -> None:
        self._entrance.acquire()
        with self._changed:
            self._changed.wait_for(lambda: self._running <= {threading.get_ident()})

    def reopen(self) -> None:
        self._entrance.release()


_FORK_GUARD = _ForkGuard()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=_FORK_GUARD.close,
        after_in_parent=_FORK_GUARD.reopen,
        after_in_child=_FORK_GUARD.reset,
    )
