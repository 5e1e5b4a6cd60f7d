"""Clients that send too much, too slowly or nothing, or that do not read, take nothing from the others."""

import resource
import select
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from stream_bandit.local.ports import HOST, answers, free_port
from stream_bandit.local.process import STREAM_BANDIT, Process
from stream_bandit.settings import Settings
from stream_bandit.times import SECOND
from tests.service.calls import create
from tests.service.wire import HEALTH, Wire, post
from tests.support.deployment import Deployment
from tests.support.waiting import wait_until

KIB, MIB = 1024, 1024 * 1024
CLICK = {"impression_id": "slow"}


@pytest.fixture(scope="module")
def impatient(servers, tmp_path_factory):
    with Deployment(*servers, tmp_path_factory.mktemp("impatient")) as deployment:
        deployment.init()
        deployment.configure(client_timeout="1s", keep_alive="4s")
        deployment.url = deployment.serve()
        yield deployment
        assert "Traceback" not in deployment.logs()


@pytest.mark.parametrize(("size", "status"), [(63 * KIB, 202), (65 * KIB, 431), (64 * MIB, 431)])
def test_headers_have_a_limit(shared, size, status):
    with Wire(shared.url) as wire:
        assert wire.ask(post("clicks", CLICK, f"Cookie: {'x' * size}")) == status


def test_the_limit_covers_a_target_many_headers_and_trailers_but_not_a_connections_total(shared):
    trailers = post("clicks", CLICK, chunked=True)[:-2] + b"a: b\r\n" * 30_000 + b"\r\n"
    for request in post(f"clicks?{'x' * 70_000}", CLICK), post("clicks", CLICK, *["a: b"] * 20_000), trailers:
        with Wire(shared.url) as wire:
            assert wire.ask(request) == 431 and wire.has_ended()
    with Wire(shared.url) as wire:
        wire.send(5 * post("clicks", CLICK | {"padding": "x" * 50_000}, f"Cookie: {'x' * 60_000}"))
        assert [wire.answer()[0] for _ in range(5)] == [202] * 5


def test_a_refusal_does_not_wait_for_the_body_and_reaches_a_client_that_sends_it(shared):
    request = post("decide", {"experiment": "x" * 20 * MIB})
    for sent in request[:200], request:
        with Wire(shared.url) as wire:
            assert wire.ask(sent) == 413 and wire.has_ended()


@pytest.mark.parametrize("at_once", [5, 200], ids=["headers", "body"])
def test_a_request_that_trickles_in_has_a_deadline(impatient, at_once):
    request = post("clicks", CLICK | {"padding": "x" * 1000}, f"Cookie: {'x' * 100}")
    with Wire(impatient.url) as wire:
        wire.send(request[:at_once])
        for byte in request[at_once : at_once + 100]:
            wire.send(bytes([byte]))
            if select.select([wire.socket], [], [], 0.2)[0]:
                break
        else:
            pytest.fail("each byte put the deadline off")
        assert wire.answer()[0] == 408 and wire.has_ended()


def test_a_silent_connection_is_closed_and_a_used_one_is_kept_for_longer(impatient):
    with Wire(impatient.url) as used, Wire(impatient.url) as silent:
        asked_at = time.monotonic()
        assert used.ask(HEALTH) == 200
        assert silent.has_ended()
        assert used.has_ended() and time.monotonic() - asked_at >= 4


def test_connections_are_kept_for_longer_than_google_clouds_load_balancer_keeps_them():
    assert Settings().keep_alive > 600 * SECOND


def test_a_client_that_takes_no_answer_is_dropped(impatient):
    with httpx.Client(base_url=impatient.url, timeout=20) as http:
        name = create(http, arms=[{"name": "a", "payload": "x" * 60_000}])
    service = psutil.Process(impatient.processes[-1].pid)
    with Wire(impatient.url) as wire:
        wire.send(post("decide", {"experiment": name, "count": 500}))
        wire.stream.peek()
        address = wire.socket.getsockname()
        wait_until(lambda: address not in [each.raddr for each in service.net_connections()])


def test_a_client_that_pipelines_without_reading_takes_little_memory_and_loses_no_answer(http, shared):
    service = psutil.Process(shared.processes[0].pid)
    request = post("decide", {"experiment": create(http, arms=[{"name": "a", "payload": "x" * 2000}])})
    with Wire(shared.url) as wire:
        assert wire.ask(request) == 200
        before, flood, sent = service.memory_info().rss, memoryview(request * 200_000), 0
        wire.socket.settimeout(2)
        with suppress(TimeoutError):
            while sent < len(flood):
                sent += wire.socket.send(flood[sent:])
        assert sent < len(flood) and service.memory_info().rss - before < 50 * MIB
        assert http.get("/healthz").status_code == 200
        wire.socket.settimeout(30)
        # Several times what the sockets' buffers hold.
        assert {wire.answer()[0] for _ in range(min(sent // len(request), 10_000))} == {200}


def test_idle_connections_never_shut_out_new_ones(deployment):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    deployment.init()
    port = free_port()
    url, serve = f"http://{HOST}:{port}", [*STREAM_BANDIT, "serve", f"--port={port}"]
    command = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *serve]
    with (
        Process("serve", command, deployment.directory / "log", deployment.env) as service,
        ExitStack() as held,
    ):
        service.wait_ready(lambda: answers(f"{url}/readyz"))
        regular = held.enter_context(Wire(url))
        assert regular.ask(HEALTH) == 200
        for sent in b"", b"POST /v1/dec", HEALTH:
            for _ in range(1100):
                held.enter_context(Wire(url)).send(sent)
            # Kafka, Redis and a new process all need files too.
            with httpx.Client(base_url=url, timeout=20) as http:
                assert http.post("/v1/clicks", json=CLICK).status_code == 202
                assert http.get("/v1/experiments/none/report").status_code == 404
            if sent != HEALTH:
                assert regular.ask(HEALTH) == 200
        assert "Traceback" not in service.logs()
