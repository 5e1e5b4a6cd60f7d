"""Free ports on the loopback address."""

import random
import socket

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
