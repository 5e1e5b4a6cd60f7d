"""Who may call what: API keys, or without them only programs on this machine and the service's own pages."""

import hashlib
import ipaddress
from collections.abc import Iterable, Mapping
from hmac import compare_digest
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.exceptions import HTTPException

from stream_bandit.errors import InvalidInput
from stream_bandit.settings import ENV_PREFIX, Settings

DOCS_ASSETS = "/docs/assets"
DECIDING_PATHS = frozenset({"/v1/decide", "/v1/impressions", "/v1/clicks"})
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json", "/favicon.ico"})
_OPEN_PREFIXES = ("/assets/", f"{DOCS_ASSETS}/")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(settings: Settings, host: str) -> None:
    if not is_loopback(host) and not (settings.decide_keys or settings.manage_keys):
        raise InvalidInput(
            f"--host: serving on {host or 'every address'} needs API keys. "
            f"Set {ENV_PREFIX}DECIDE_KEYS and {ENV_PREFIX}MANAGE_KEYS"
        )


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._manage_keys = _as_bytes(settings.manage_keys)
        self._all_keys = _as_bytes(settings.decide_keys) + self._manage_keys
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        self._last_good_host: bytes | None = None

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        """Raises HTTPException."""
        if self._all_keys:
            return self._check_key(path, headers.get(b"authorization", b""))
        host = headers.get(b"host")
        if host != self._last_good_host and host is not None:
            # A web page can point its own name at 127.0.0.1, but its requests still carry that name.
            name = _host_name(b"//" + host)
            if not (is_loopback(name) or name.endswith(".localhost") or name in self._allowed_hosts):
                raise HTTPException(403, "Host: use localhost, or add this name to `allowed_hosts`")
            self._last_good_host = host
        origin = headers.get(b"origin")
        if origin and origin.partition(b"://")[2] != host and _host_name(origin) not in self._allowed_hosts:
            raise HTTPException(403, "Origin: pages from other origins may not call this service")
        return None

    def caller(self, authorization: bytes) -> str:
        """Who made a request that has passed the check."""
        if not self._all_keys:
            return "anonymous"
        return f"key {hashlib.sha256(authorization[7:]).hexdigest()[:4]}"

    def _check_key(self, path: str, authorization: bytes) -> None:
        is_deciding = path in DECIDING_PATHS
        if not is_deciding and (path in OPEN_PATHS or path.startswith(_OPEN_PREFIXES)):
            return
        key = authorization[7:] if authorization[:7].lower() == b"bearer " else b""
        for allowed in self._all_keys if is_deciding else self._manage_keys:
            if compare_digest(key, allowed):
                return
        if any(compare_digest(key, known) for known in self._all_keys):
            raise HTTPException(403, "Authorization: this route needs a managing key")
        detail = "Authorization: the key is wrong" if key else "Authorization: send `Bearer` and an API key"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _as_bytes(keys: Iterable[SecretStr]) -> list[bytes]:
    return [key.get_secret_value().encode() for key in keys]


def _host_name(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or ""
    except ValueError:
        return ""
