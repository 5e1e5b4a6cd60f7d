"""Free ports on the loopback address, and whether a service answers on one."""

import random
import socket
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

HOST = "127.0.0.1"

# Below the range that outgoing connections draw from, so a stopped server finds its port free again.
_CANDIDATES = iter(random.SystemRandom().sample(range(10_000, 32_000), 22_000))


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port(preferred: int | None = None) -> int:
    """`preferred` if it is free, or else a port that this process has not been given before."""
    return preferred if preferred and is_free(preferred) else next(filter(is_free, _CANDIDATES))


def answers(url: str) -> bool:
    """Whether a GET gives 200. Unlike urllib, this never goes through a proxy."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=2)
    try:
        connection.request("GET", parts.path)
        return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
    finally:
        connection.close()
