"""The consumer and the service, as `demo` and `dev` run them beside their servers."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_bandit.errors import InvalidInput
from stream_bandit.local.ports import HOST, answers, free_port, is_free
from stream_bandit.local.process import STREAM_BANDIT, Process
from stream_bandit.store.connection import Store
from stream_bandit.store.presence import read_consumers

_USUAL_PORT = 8000


def service_port(asked: int | None) -> int:
    if asked and not is_free(asked):
        raise InvalidInput(f"--port: {asked} is in use")
    return free_port(asked or _USUAL_PORT)


def forget_variables(*prefixes: str) -> None:
    """The user's own may name real servers, and their credentials."""
    for name in [name for name in os.environ if name.upper().startswith(prefixes)]:
        del os.environ[name]


@contextmanager
def running_services(store: Store, directory: Path, port: int) -> Iterator[list[Process]]:
    """Yields once both are ready. They take their settings from the environment, and log to `directory`."""
    serve = [*STREAM_BANDIT, "serve", f"--host={HOST}", f"--port={port}"]
    with (
        Process("The consumer", [*STREAM_BANDIT, "consume"], directory / "consume.log") as consumer,
        Process("The service", serve, directory / "serve.log") as service,
    ):
        service.wait_ready(lambda: answers(f"http://{HOST}:{port}/readyz"))
        consumer.wait_ready(lambda: _is_counting(store))
        try:
            yield [consumer, service]
        finally:
            # After SIGTERM it would wait for an open dashboard's idle connections.
            service.signal(signal.SIGINT)


def _is_counting(store: Store) -> bool:
    """Joining the groups takes the embedded broker some seconds."""
    return any(each.sources and each.shuffle_partitions for each in read_consumers(store))


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all leave the block quietly, unwinding what it holds."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up is meant to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
