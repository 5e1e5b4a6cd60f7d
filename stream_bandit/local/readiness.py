"""Asking a local service whether it is ready."""

from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit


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
