"""The short cut in service/protocol.py, against what HTTP/1.1 lets a client do."""

import json
import signal
import socket
import time
from contextlib import contextmanager
from http.client import HTTPResponse
from types import SimpleNamespace
from urllib.parse import urlsplit

from stream_bandit.local.ports import HOST, free_port
from stream_bandit.local.readiness import answers
from tests.service.calls import create
from tests.support.deployment import Deployment


def post(path, body, *headers, version="1.1"):
    content = json.dumps(body)
    lines = [
        f"POST /v1/{path} HTTP/{version}",
        "Host: localhost",
        f"Content-Length: {len(content)}",
        *headers,
    ]
    return "\r\n".join([*lines, "", content]).encode()


@contextmanager
def connected(url):
    with (
        socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), 20) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connection.sendall, stream


def next_answer(stream):
    # An HTTPResponse would close its stream, with the answers that follow.
    lent = SimpleNamespace(readline=stream.readline, read=stream.read, flush=list, close=list)
    response = HTTPResponse(SimpleNamespace(makefile=lambda _: lent))
    response.begin()
    return response.status, json.loads(response.read())


def test_both_ways_give_the_same_answers(http):
    for body, status in [({"experiment": create(http, arms=["a"])}, 200), ({"experiment": "missing"}, 404)]:
        short, long = (http.post(path, json=body) for path in ("/v1/decide", "/v1/decide?through=asgi"))
        assert short.status_code == long.status_code == status
        assert {**short.headers, "date": ""} == {**long.headers, "date": ""} and short.headers["date"]


def test_pipelined_requests_are_answered_in_order(http, shared):
    name = create(http)
    kinds = [
        (post("clicks", [{"impression_id": "piped"}] * 2), 202, "accepted"),
        (post("decide", {"experiment": name}), 200, "decisions"),
        (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", 200, "status"),
        (post("decide", {"experiment": "missing"}), 404, "detail"),
    ]
    with connected(shared.url) as (send, stream):
        for first in range(len(kinds)):
            asked = 2 * (kinds[first:] + kinds[:first])
            send(b"".join(request for request, _, _ in asked))
            for _, expected, field in asked:
                status, body = next_answer(stream)
                assert status == expected and field in body


def test_a_request_may_come_in_pieces_or_wait_for_leave_to_go_on(http, shared):
    ask = {"experiment": create(http)}
    with connected(shared.url) as (send, stream):
        request = post("decide", ask)
        for start in range(0, len(request), 9):
            send(request[start : start + 9])
            time.sleep(0.002)
        assert next_answer(stream)[0] == 200
        head, blank, content = post("decide", ask, "Expect: 100-continue").partition(b"\r\n\r\n")
        send(head + blank)
        assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        send(content)
        assert next_answer(stream)[0] == 200


def test_a_connection_that_is_not_kept_alive_is_closed(http, shared):
    ask = {"experiment": create(http)}
    for request in post("decide", ask, "Connection: close"), post("decide", ask, version="1.0"):
        with connected(shared.url) as (send, stream):
            send(request)
            assert next_answer(stream)[0] == 200 and stream.read() == b""


def test_a_client_that_leaves_harms_no_other(http, shared):
    for request in post("clicks", {"impression_id": "left"}), post("decide", {"experiment": "x"})[:-3]:
        with connected(shared.url) as (send, _):
            send(request)
    assert http.post("/v1/clicks", json={"impression_id": "stayed"}).status_code == 202
    assert "Traceback" not in shared.logs()


def test_stopping_answers_a_request_that_is_waiting_for_kafka(tmp_path):
    nowhere, port = f"{HOST}:{free_port()}", free_port()
    deployment = Deployment(nowhere, f"redis://{nowhere}", tmp_path)
    with deployment.start("serve", "--port", port) as service:
        url = f"http://{HOST}:{port}"
        service.wait_ready(lambda: answers(f"{url}/healthz"))
        with connected(url) as (send, stream):
            send(post("clicks", {"impression_id": "last"}))
            # The wait for Kafka and the time allowed for stopping are both 5 s.
            time.sleep(3)
            service.signal(signal.SIGTERM)
            assert next_answer(stream)[0] == 503 and stream.read() == b""
