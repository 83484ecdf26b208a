import multiprocessing
import sys
import threading
import time

from scar_datasets.streaming.threads import map_ahead


def test_jobs_run_at_the_same_time():
    meeting = threading.Barrier(2, timeout=20)
    assert sorted(map_ahead(lambda _: meeting.wait(), range(2), threads=2)) == [0, 1]


def test_a_forked_worker_inherits_no_lock_that_a_job_holds():
    lock, taken = threading.Lock(), threading.Event()

    def work(job):
        if job == 1:
            with lock:
                taken.set()
                time.sleep(0.3)

    results = map_ahead(work, range(2), threads=2)
    next(results), taken.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(lock.locked()))
    child.start()
    child.join()
    assert child.exitcode == 0
