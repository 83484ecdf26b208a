import subprocess
import sys

import psutil
import pytest

PARENT = """
import time
from scar_datasets.simulate.parallel import map_in_order, run_all
results = {call}
next(results)
print("running", flush=True)
list(results)"""


@pytest.mark.parametrize(
    "call", ["run_all(time.sleep, [0, 600], 2)", "map_in_order(time.sleep, [0, 600], 2, None)"]
)
def test_busy_and_idle_workers_end_when_their_parent_is_killed(call):
    command = [sys.executable, "-c", PARENT.format(call=call)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"running\n"
        workers = psutil.Process(parent.pid).children()
        parent.kill()
        try:  # The workers share the pipe, which closes when the last has ended.
            parent.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise
    assert len(workers) >= 2
