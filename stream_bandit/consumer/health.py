"""The consumer's /metrics, /healthz and /readyz, served from a thread."""

import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stream_bandit.consumer.metrics import REGISTRY
from stream_bandit.errors import BanditError
from stream_bandit.pacing import Clock, Timer

_HUNG_SECONDS = 120.0


class Health:
    """An outage of Kafka or Redis makes a consumer unready but not unhealthy: a restart would not help."""

    def __init__(self, clock: Clock = time) -> None:
        self._problem: str | None = "starting"
        self._hang = Timer(_HUNG_SECONDS, clock)
        self._hang.restart()

    def looped(self, problem: str | None) -> None:
        self._problem = problem
        self._hang.restart()

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        hung = "the loop is hung" if self._hang.is_due else None
        problems = {"/healthz": hung, "/readyz": hung or self._problem}
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(REGISTRY)
        if path not in problems:
            return HTTPStatus.NOT_FOUND, b"not found\n"
        problem = problems[path]
        return HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode()

    def serve(self, host: str, port: int) -> None:
        health = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, body = health.answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise BanditError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
        threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
