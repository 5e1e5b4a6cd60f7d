"""Runs the service in one process or several."""

import os
import pickle
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from stream_bandit.errors import BanditError
from stream_bandit.kafka.clients import make_producer
from stream_bandit.logs import configure_logs
from stream_bandit.service.guard import check_exposure
from stream_bandit.service.protocol import Protocol
from stream_bandit.settings import Settings

# uvicorn starts each worker afresh, from an import path.
_SETTINGS_VARIABLE = "_STREAM_BANDIT_WORKER_SETTINGS"

UVICORN_OPTIONS: dict[str, Any] = {
    "loop": "uvloop",
    "http": Protocol,
    "ws": "none",
    "access_log": False,
    "log_config": None,
    "proxy_headers": False,
    "server_header": False,
    # Longer than load balancers keep an idle connection, so that they never reuse one that is closing.
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": 5,
}


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    """Blocks until a signal ends it."""
    check_exposure(settings, host)
    # Wrong client properties are reported once from here, not as a traceback from each worker.
    make_producer(settings)
    _check_address(host, port)
    configure_logs(settings.log_level)
    os.environ[_SETTINGS_VARIABLE] = pickle.dumps(settings).hex()
    # uvicorn shuts down cleanly and then passes the signal on, which would otherwise read as a failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        if workers > 1:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-bandit-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        app = f"{__name__}:{create_app.__name__}"
        uvicorn.run(
            app, factory=True, host=host, port=port, workers=workers, lifespan="on", **UVICORN_OPTIONS
        )


def create_app() -> ASGIApp:
    # prometheus_client reads its directory from the environment when it is first imported.
    from stream_bandit.service.front import Front

    settings: Settings = pickle.loads(bytes.fromhex(os.environ[_SETTINGS_VARIABLE]))
    configure_logs(settings.log_level)
    return Front(settings)


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise BanditError(f"cannot listen on {host}:{port}: {reason}") from None
