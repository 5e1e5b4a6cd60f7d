"""Stopping and starting fail no request, and leave nothing behind."""

import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from stream_bandit.local.ports import HOST, answers, free_port, is_free
from tests.service.calls import metric, records
from tests.service.nginx import nginx_before
from tests.service.wire import HEALTH, Wire, post
from tests.support.deployment import Deployment
from tests.support.processes import alive
from tests.support.waiting import wait_until

DECIDE = post("decide", {"experiment": "ads"})
CLICK = post("clicks", {"impression_id": "during"})


@pytest.fixture
def ads(deployment):
    deployment.init()
    deployment.apply([{"name": "ads", "arms": ["a", "b"]}])
    return deployment


@contextmanager
def load(*urls):
    """Clients that keep their connections, and never send a request twice. When refused, they try the next URL.

    Yields a count of statuses and errors, and a function that waits for some more."""
    outcomes, has_ended = [], threading.Event()

    def keep_asking(request, pause):
        while not has_ended.is_set():
            for url in urls:
                try:
                    with Wire(url) as wire:
                        while not has_ended.wait(pause):
                            outcomes.append(wire.ask(request))
                            if wire.headers["connection"] == "close":
                                break
                except ConnectionRefusedError:
                    continue
                except Exception as error:
                    outcomes.append(repr(error))

    def wait_for_more():
        wanted = len(outcomes) + 200
        wait_until(lambda: len(outcomes) > wanted)

    kinds = [(DECIDE, 0.002), (DECIDE, 0.02), (DECIDE, 0.3), (CLICK, 0.01)] * 2
    threads, counts = [threading.Thread(target=keep_asking, args=kind) for kind in kinds], Counter()
    for thread in threads:
        thread.start()
    try:
        wait_for_more()
        yield counts, wait_for_more
    finally:
        has_ended.set()
        for thread in threads:
            thread.join()
        counts.update(outcomes)


def serve_with_workers(deployment):
    """The URL, once both workers are ready."""
    url = deployment.serve("--workers", 2)
    with httpx.Client(base_url=url, timeout=20) as http:
        wait_until(lambda: metric(http, "service_ready") == [1, 1], 60)
    return url


def test_a_rolling_restart_under_load_fails_no_request_and_publishes_every_decision(ads):
    urls = serve_with_workers(ads), ads.serve()
    first, second = ads.processes
    with (
        nginx_before(urls, ads.directory) as front,
        load(*urls) as (direct, wait_for_more),
        load(front) as (proxied, _),
    ):
        assert first.stop() == 0
        successor = ads.start("serve", "--port", urlsplit(urls[0]).port)
        successor.wait_ready(lambda: answers(f"{urls[0]}/readyz"))
        assert second.stop() == 0
        wait_for_more()
    assert direct.keys() == proxied.keys() == {200, 202}
    successor.signal(signal.SIGINT)
    assert successor.wait() == 0
    assert len(records(ads, "decisions")) == direct[200] + proxied[200]


def test_stopping_answers_idle_unfinished_and_unaccepted_connections(ads):
    url, service = ads.serve(), ads.processes[-1]
    with ExitStack() as stack:
        idle, unfinished, unused = (stack.enter_context(Wire(url)) for _ in range(3))
        assert idle.ask(DECIDE) == unused.ask(DECIDE) == 200
        unfinished.send(DECIDE[:-3])
        service.signal(signal.SIGSTOP)
        unaccepted = [stack.enter_context(Wire(url)) for _ in range(120)]
        for wire in unaccepted:
            wire.send(DECIDE)
        service.signal(signal.SIGTERM)
        service.signal(signal.SIGCONT)
        wait_until(lambda: is_free(urlsplit(url).port))
        assert idle.ask(DECIDE) == 200 and idle.headers["connection"] == "close" and idle.has_ended()
        assert {wire.answer()[0] for wire in unaccepted} == {200}
        assert unused.has_ended()
        assert unfinished.ask(DECIDE[-3:]) == 200
        assert service.wait() == 0


def test_a_stop_delay_fails_readiness_and_goes_on_serving(ads):
    ads.configure(stop_delay="4s")
    url, service = ads.serve(), ads.processes[-1]
    with httpx.Client(base_url=url, timeout=30) as http:
        signalled_at = time.monotonic()
        service.signal(signal.SIGTERM)
        wait_until(lambda: http.get("/readyz").status_code == 503)
    with Wire(url) as wire:
        assert wire.ask(DECIDE) == wire.ask(HEALTH) == 200
    assert service.wait() == 0 and time.monotonic() - signalled_at >= 4


def test_stopping_answers_a_request_that_is_waiting_for_kafka(tmp_path):
    nowhere, port = f"{HOST}:{free_port()}", free_port()
    deployment = Deployment(nowhere, f"redis://{nowhere}", tmp_path)
    with deployment.start("serve", "--port", port) as service:
        url = f"http://{HOST}:{port}"
        service.wait_ready(lambda: answers(f"{url}/healthz"))
        with Wire(url) as wire:
            wire.send(CLICK)
            service.signal(signal.SIGTERM)
            assert wire.answer()[0] == 503 and wire.has_ended()


def test_an_interrupt_skips_the_stop_delay(ads):
    ads.configure(stop_delay="5m")
    serve_with_workers(ads)
    ads.processes[-1].signal(signal.SIGINT)
    assert ads.processes[-1].wait() == 0 and "Traceback" not in ads.logs()


def test_a_killed_worker_is_replaced_and_workers_end_with_a_killed_parent(ads):
    ads.configure(stop_delay="5m")
    url, parent = serve_with_workers(ads), psutil.Process(ads.processes[-1].pid)

    def workers():
        return {child for child in alive(parent.children()) if "--multiprocessing-fork" in child.cmdline()}

    killed, _ = workers()
    killed.kill()
    wait_until(lambda: len(workers() - {killed}) == 2)
    assert answers(f"{url}/readyz")
    children = parent.children(recursive=True)
    parent.kill()
    wait_until(lambda: not alive(children), 60)
    assert is_free(urlsplit(url).port) and "Traceback" not in ads.logs()
