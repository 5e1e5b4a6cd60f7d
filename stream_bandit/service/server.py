"""Runs the service in one process or several, until a signal."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from contextlib import closing
from ipaddress import ip_address
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple, cast

import uvloop

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.kafka.clients import make_producer
from stream_bandit.logs import configure_logs
from stream_bandit.service.guard import check_exposure
from stream_bandit.settings import ENV_PREFIX, Settings
from stream_bandit.times import SECOND

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_IDLE_SECONDS = 3

_log = logging.getLogger("stream_bandit.service")


class _Sockets(NamedTuple):
    main: list[socket.socket]
    links_only: list[socket.socket]


def serve(
    settings: Settings, host: str, port: int, workers: int, links_address: tuple[str, int] | None = None
) -> None:
    """Blocks until a signal ends it. At `links_address` it answers links, and nothing else."""
    check_exposure(settings, host)
    if links_address and not settings.link_keys:
        raise InvalidInput(f"--links-port: there are no links without keys. Set {ENV_PREFIX}LINK_KEYS")
    # Wrong client properties are reported once from here, not as a traceback from each worker.
    make_producer(settings)
    sockets = _Sockets(
        asyncio.run(_bind(host, port)), asyncio.run(_bind(*links_address)) if links_address else []
    )
    if settings.link_keys and not settings.link_base_url:
        settings = _with_own_address(settings, (sockets.links_only or sockets.main)[0])
    if workers == 1:
        return _work(settings, sockets)
    with tempfile.TemporaryDirectory(prefix="stream-bandit-metrics-") as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        return _supervise(settings, sockets, workers)


def _with_own_address(settings: Settings, listening: socket.socket) -> Settings:
    """Links never start with a request's Host header, which its sender chooses. With no one address they are paths."""
    address, port = listening.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    base_url = "/" if ip_address(address).is_unspecified else f"http://{host}:{port}"
    configure_logs(settings.log_level)
    _log.warning("set link_base_url to where visitors reach the links", extra={"for_now": base_url})
    return settings.model_copy(update={"link_base_url": base_url})


async def _bind(host: str, port: int) -> list[socket.socket]:
    """A socket for each of the host's addresses. They refuse connections until a worker can answer."""
    try:
        server = await asyncio.get_running_loop().create_server(
            asyncio.Protocol, "" if host == "::" else host, port, start_serving=False
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address here"
        raise BanditError(f"cannot listen on {host}:{port}: {reason}") from None
    with closing(server):
        return [each.dup() for each in server.sockets]


def _begin_process(settings: Settings) -> None:
    configure_logs(settings.log_level)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))


def _supervise(settings: Settings, sockets: _Sockets, count: int) -> None:
    """Replaces a worker that is killed. One that fails by itself would do so again, so that ends the service."""
    _begin_process(settings)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    workers: dict[object, BaseProcess] = {}
    passed_on = signal.SIGTERM
    try:
        while True:
            while len(workers) < count:
                started = multiprocessing.get_context("spawn").Process(target=_work, args=(settings, sockets))
                started.start()
                workers[started.sentinel] = started
            ended = workers.pop(wait([each.sentinel for each in workers.values()])[0])
            ended.join()
            if (ended.exitcode or 0) > 0:
                raise BanditError("a worker failed; the log above says why")
            _log.warning("a worker was stopped, and is being replaced", extra={"status": ended.exitcode})
    except KeyboardInterrupt:
        passed_on = signal.SIGINT
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        # The port takes connections for as long as any process has it open.
        for each in sockets.main + sockets.links_only:
            each.close()
        for worker in multiprocessing.active_children():
            os.kill(cast(int, worker.pid), passed_on)
        for worker in multiprocessing.active_children():
            worker.join()


def _work(settings: Settings, sockets: _Sockets) -> None:
    _begin_process(settings)
    uvloop.run(_answer_until_stopped(settings, sockets))


async def _answer_until_stopped(settings: Settings, sockets: _Sockets) -> None:
    # Only in a worker: prometheus_client reads its directory from the environment when it is first imported.
    from stream_bandit.service.dispatcher import Dispatcher, LinksDispatcher
    from stream_bandit.service.listener import Listener
    from stream_bandit.service.worker import Worker

    # Each reason to stop gives the seconds to go on listening, and then to wait for idle connections.
    loop, stops = asyncio.get_running_loop(), asyncio.Queue[tuple[float, float]]()
    loop.add_signal_handler(signal.SIGTERM, stops.put_nowait, (settings.stop_delay / SECOND, _IDLE_SECONDS))
    loop.add_signal_handler(signal.SIGINT, stops.put_nowait, (0, 0))
    if parent := multiprocessing.parent_process():

        def on_parent_gone() -> None:
            loop.remove_reader(parent.sentinel)
            stops.put_nowait((0, _IDLE_SECONDS))

        loop.add_reader(parent.sentinel, on_parent_gone)

    worker = Worker(settings)
    fronts = dict.fromkeys(sockets.main, Dispatcher(worker))
    if sockets.links_only:
        fronts |= dict.fromkeys(sockets.links_only, LinksDispatcher(worker))
    async with worker.running():
        listener = Listener(settings, fronts)
        _log.info("listening", extra={"addresses": [each.getsockname()[:2] for each in fronts]})
        delay, idle_seconds = await stops.get()
        _log.info("stopping")
        worker.is_stopping = True
        await asyncio.sleep(delay)
        await listener.close(idle_seconds)
