"""Child processes that cannot outlive their parent."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from stream_bandit.errors import BanditError

STREAM_BANDIT = (sys.executable, "-m", "stream_bandit")

# The guard leads the child's process group and waits on a pipe that only the parent holds. However the
# parent ends, even by kill -9, the pipe closes and the guard kills the group.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0")


class Process:
    """A running command, whose output is appended to `log`. Ctrl-C in the terminal does not reach it."""

    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.log = log
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                process_group=self._guard.pid,
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def logs(self) -> str:
        """All that this process has written so far."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """The exit status. Raises subprocess.TimeoutExpired."""
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Asks the process to end, and kills it after `timeout` seconds. Returns the exit status."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)
        return self.kill()

    def kill(self) -> int:
        """Kills the process and all that it started."""
        self._child.kill()
        if self._guard.returncode is None:
            self._guard.communicate()
        return self.wait()

    def check_running(self) -> None:
        if not self.running:
            raise BanditError(f"{self.name} stopped with status {self.wait()}. {self._last_words()}")

    def wait_ready(self, is_ready: Callable[[], object], timeout: float = 120) -> None:
        """Raises BanditError as soon as the process ends, or after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not is_ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise BanditError(f"{self.name} was not ready after {timeout:g} s. {self._last_words()}")
            time.sleep(0.02)

    def _last_words(self) -> str:
        return "\n  ".join([f"The end of {self.log}:", *self.logs().splitlines()[-12:]])
