"""Times the first release's `Decider` on the headline's requests, in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

RELEASE = "5639a2d"
# Runs in that release's tree, with its own servers and its own way to write ten posteriors a second.
_SCRIPT = """
import sys
from itertools import cycle
from benchmarks import decision_load as load, harness, local_decisions
from stream_bandit import Decider

with harness._open, harness.deployment() as fresh:
    load.install(fresh)
    lists = cycle(load.eligible_lists(1000, 20))
    with Decider(fresh.settings.redis_url.get_secret_value(), fresh.namespace) as decider:
        for _ in sys.stdin:
            with load.learning(fresh, "wide"):
                print(local_decisions._per_cpu_second(lambda: decider.decide("wide", next(lists))), flush=True)
"""


@contextmanager
def released_decider() -> Iterator[Callable[[], float]]:
    """Gives a function that times one turn, in decisions per CPU-second. Needs a clone with its history."""
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.check_output(["git", "archive", RELEASE]))
        ) as archive:
            archive.extractall(directory, filter="data")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"PYTHONPATH": directory}
        with subprocess.Popen(
            [sys.executable, "-c", _SCRIPT], cwd=directory, env=environment, **pipes
        ) as process:

            def turn() -> float:
                print(file=process.stdin, flush=True)
                return float(process.stdout.readline())

            turn()
            yield turn
