"""Run independent jobs in this process, on its cores, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import joblib
from tqdm import tqdm

from scar_datasets.errors import ScarError, require_extra

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
JOBS_IN_FLIGHT = 4096


def run_all(
    function: Callable[[_Job], _Result],
    jobs: Iterable[_Job],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[_Result]:
    """Yield each job's result as it ends. By default there is one process for each core."""
    if scheduler:
        return _on_cluster(function, iter(jobs), scheduler)
    run = joblib.Parallel(
        workers or -1, return_as="generator_unordered", batch_size=1, max_nbytes=None
    )
    return run(map(joblib.delayed(function), jobs))


def map_in_order(
    function: Callable[[int], _Result],
    subjects: Sequence[int],
    workers: int | None,
    title: str | None,
) -> Iterator[_Result]:
    """Each subject's result, in order. With a `title` there is a progress bar."""
    run = joblib.Parallel(workers or -1, return_as="generator", max_nbytes=None)
    results = run(map(joblib.delayed(function), subjects))
    return iter(tqdm(results, title, len(subjects), unit="subject", disable=not title))


def _on_cluster(
    function: Callable[[_Job], _Result], jobs: Iterator[_Job], address: str
) -> Iterator[_Result]:
    """Dask runs a dead worker's jobs again elsewhere."""
    require_extra("cluster", "distributed")
    import distributed

    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ScarError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        running = distributed.as_completed(loop=client.loop)
        for job in islice(jobs, JOBS_IN_FLIGHT):
            running.add(client.submit(function, job, pure=False))
        for future in running:
            yield future.result()
            for job in islice(jobs, 1):
                running.add(client.submit(function, job, pure=False))
