"""Waiting for what another process does."""

import time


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
