"""The service's HTTP, against what HTTP/1.1 lets a client do."""

import socket
import time
from email.utils import parsedate_to_datetime

import pytest

from tests.service.calls import create
from tests.service.wire import HEALTH, Wire, post

H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA")


@pytest.fixture
def wire(shared):
    with Wire(shared.url) as connection:
        yield connection


@pytest.fixture
def ask(http):
    return {"experiment": create(http)}


@pytest.mark.parametrize("path", ["decide?trace=1", "%64ecide"])
def test_a_route_is_found_however_its_path_is_written(wire, ask, path):
    def answer_to(request):
        wire.send(request)
        status, body = wire.answer()
        return status, [one | {"impression_id": None} for one in body["decisions"]]

    ask = ask | {"arms": ["b"], "count": 2}
    plain = answer_to(post("decide", ask))
    assert (plain[0], [one["arm"] for one in plain[1]]) == (200, ["b", "b"])
    assert answer_to(post(path, ask)) == plain
    assert answer_to(post(path, ask).replace(b"/v1", b"http://localhost/v1")) == plain
    assert abs(parsedate_to_datetime(wire.headers["date"]).timestamp() - time.time()) < 30


def test_pipelined_requests_are_answered_in_order(wire, ask):
    kinds = [
        (post("clicks", [{"impression_id": "piped"}] * 2), 202, {"accepted": 2}),
        (post("decide", ask | {"arms": ["a"]}), 200, {"arm": "a"}),
        (HEALTH, 200, {"status": "ok"}),
        (post("decide", ask | {"arms": ["b"]}, *H2C), 200, {"arm": "b"}),
        (post("decide", {"experiment": "missing"}, *H2C, chunked=True), 404, {"field": "experiment"}),
    ]
    for first in range(len(kinds)):
        asked = 2 * (kinds[first:] + kinds[:first])
        wire.send(b"".join(request for request, _, _ in asked))
        for _, expected, fields in asked:
            status, body = wire.answer()
            [content] = body.get("decisions", [body])
            assert (status, {name: content.get(name) for name in fields}) == (expected, fields)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("headers", [(), H2C])
def test_a_request_may_come_in_pieces_or_wait_for_leave_to_go_on(wire, ask, headers, chunked):
    def arms_answered():
        status, body = wire.answer()
        assert status == 200, body
        return [one["arm"] for one in body["decisions"]]

    ask = ask | {"arms": ["b"], "count": 2}
    request = post("decide", ask, *headers, chunked=chunked)
    for start in range(0, len(request), 9):
        wire.send(request[start : start + 9])
        time.sleep(0.002)
    assert arms_answered() == ["b", "b"]
    request = post("decide", ask, "Expect: 100-continue", *headers, chunked=chunked)
    head, blank, content = request.partition(b"\r\n\r\n")
    wire.send(head + blank)
    assert wire.stream.readline() + wire.stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    wire.send(content)
    assert arms_answered() == ["b", "b"]


def test_the_body_of_a_request_to_upgrade_is_never_taken_for_a_request(wire):
    head = ["POST /v1/decide HTTP/1.1", "Host: localhost", f"Content-Length: {len(HEALTH)}", *H2C, "", ""]
    assert wire.ask("\r\n".join(head).encode() + HEALTH) == 400
    assert wire.ask(post("decide", {"experiment": "missing"})) == 404


@pytest.mark.parametrize(
    ("headers", "version"),
    [
        (["Connection: close"], "1.1"),
        (["Connection: close, upgrade", "Upgrade: h2c"], "1.1"),
        ([], "1.0"),
        (["Connection: keep-alive"], "1.0"),
    ],
)
def test_a_connection_that_is_not_kept_alive_is_closed(wire, ask, headers, version):
    assert wire.ask(post("decide", ask, *headers, version=version) + HEALTH) == 200
    assert wire.headers["connection"] == "close" and wire.has_ended()


def test_a_client_that_has_finished_sending_gets_its_answers(wire):
    wire.send(2 * post("clicks", {"impression_id": "half-closed"}))
    wire.socket.shutdown(socket.SHUT_WR)
    assert [wire.answer()[0] for _ in range(2)] == [202, 202] and wire.has_ended()


def test_answers_without_a_body_leave_the_connection_in_step(wire, ask):
    wire.send(b"HEAD /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert wire.answer("HEAD") == (200, None) and int(wire.headers["content-length"]) > 0
    assert wire.ask(f"DELETE /v1/experiments/{ask['experiment']} HTTP/1.1\r\n\r\n".encode()) == 204
    assert "content-length" not in wire.headers
    assert wire.ask(HEALTH) == 200


@pytest.mark.parametrize(
    "request_",
    [
        b"not HTTP\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT localhost:80 HTTP/1.1\r\n\r\n",
        b"CONNECT localhost:80 HTTP/1.1\r\nUpgrade: h2c\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\n\r\n",
        post("decide", {}, "Transfer-Encoding: chunked"),
        post("decide", {}, "Transfer-Encoding: chunked", *H2C),
        post("decide", {}, "Content-Length: 1"),
    ],
)
def test_what_cannot_be_read_is_refused_in_its_turn(wire, shared, request_):
    assert wire.ask(post("clicks", {"impression_id": "before"}) + request_ + HEALTH) == 202
    status, problem = wire.answer()
    assert status == problem["status"] == 400 and wire.has_ended()
    assert "Traceback" not in shared.logs()


def test_a_client_that_leaves_harms_no_other(http, shared):
    for request in post("clicks", {"impression_id": "left"}), post("decide", {"experiment": "x"})[:-3]:
        with Wire(shared.url) as wire:
            wire.send(request)
    assert http.post("/v1/clicks", json={"impression_id": "stayed"}).status_code == 202
    assert "Traceback" not in shared.logs()
