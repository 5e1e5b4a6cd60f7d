"""Requests that arrive at random, as from many visitors, whether or not earlier ones are answered.

wrk cannot do that: it waits for each answer, and its pauses are whole milliseconds, so its requests come in bursts.
`python -m benchmarks.http_arrivals URL BODY RATE SECONDS` prints the median and the 99th percentile, in milliseconds.
"""

import gc
import random
import select
import socket
import struct
import sys
from statistics import quantiles
from time import time
from urllib.parse import urlsplit

_CONNECTIONS = 512
# Linux's option, which Python does not name.
_SO_TIMESTAMPNS = 35


def latencies(url: str, body: str, rate: float, seconds: float) -> list[float]:
    """From sending until the kernel has the answer, so that it does not count when this process has to wait for a
    core. A request that finds every connection busy is timed from when it was due."""
    target = urlsplit(url)
    head = f"POST {target.path} HTTP/1.1\r\nHost: {target.netloc}\r\nContent-Length: {len(body)}\r\n\r\n"
    request = (head + body).encode()
    free = [socket.create_connection((target.hostname, target.port)) for _ in range(_CONNECTIONS)]
    for connection in free:
        connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    waiting: dict[socket.socket, float] = {}
    found = []
    due, held_until = time() + 0.2, 0.0
    end = due + seconds
    while due < end or waiting:
        while free and due <= min(now := time(), end):
            waiting[connection := free.pop()] = due if due < held_until else now
            connection.sendall(request)
            due += random.expovariate(rate)
        pause = max(due - time(), 0) if free and due < end else None
        readable = select.select(waiting, (), (), pause)[0]
        if not free:
            held_until = time()
        for connection in readable:
            received, [(_, _, stamp)], _, _ = connection.recvmsg(4096, 64)
            assert received.startswith((b"HTTP/1.1 200", b"{")), received
            # The body may come apart from the headers.
            if received.endswith(b"}"):
                whole, nanoseconds = struct.unpack("ll", stamp)
                found.append(whole + nanoseconds / 1e9 - waiting.pop(connection))
                free.append(connection)
    return found


if __name__ == "__main__":
    gc.disable()
    percentiles = quantiles(latencies(*sys.argv[1:3], *map(float, sys.argv[3:])), n=100)
    print(1000 * percentiles[49], 1000 * percentiles[98])
