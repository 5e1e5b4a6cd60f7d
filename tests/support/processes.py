"""Checking that nothing was left running."""

from contextlib import suppress

import psutil


def alive(processes):
    """Those of the psutil processes that have not ended. In a container, nothing may reap the dead."""
    remaining = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                remaining.append(process)
    return remaining
