"""Waiting for what another process or thread does."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor


def wait_until(condition, timeout=30, interval=0.05):
    """Returns the first true value of `condition()`. Fails the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"the condition at {where} was still {value!r} after {timeout} s")
        time.sleep(interval)
    return value


class Background:
    """A subclass's `run` goes on in a thread for as long as the `with` block lasts, which then raises its failure."""

    def __enter__(self):
        self.stopping, self._thread = threading.Event(), ThreadPoolExecutor(1)
        self._running = self._thread.submit(self.run)
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._thread.shutdown()
        self._running.result()
