"""Who may call what: API keys, or without them only programs on this machine and the service's own pages."""

import hashlib
import ipaddress
from collections.abc import Iterable, Mapping
from hmac import compare_digest
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.exceptions import HTTPException

from stream_bandit.dashboard.caller import Caller
from stream_bandit.errors import InvalidInput
from stream_bandit.settings import ENV_PREFIX, NamedKey, Settings

DOCS_ASSETS = "/docs/assets"
DECIDING_PATHS = frozenset({"/v1/decide", "/v1/impressions", "/v1/clicks", "/v1/conversions"})
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json", "/favicon.ico"})
_OPEN_PREFIXES = ("/assets/", f"{DOCS_ASSETS}/")
_ANYONE = Caller("anonymous", has_key=False, may_change=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(settings: Settings, host: str) -> None:
    if not is_loopback(host) and not (settings.decide_keys or settings.manage_keys or settings.read_keys):
        raise InvalidInput(
            f"--host: serving on {host or 'every address'} needs API keys. "
            f"Set {ENV_PREFIX}DECIDE_KEYS and {ENV_PREFIX}MANAGE_KEYS"
        )


class Guard:
    def __init__(self, settings: Settings) -> None:
        managers = _callers(settings.manage_keys, may_change=True)
        self._deciders = _callers(settings.decide_keys, may_change=False) + managers
        self._readers = managers + _callers(settings.read_keys, may_change=False)
        self._has_keys = bool(self._deciders or self._readers)
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        self._last_good_host: bytes | None = None

    def check(self, method: bytes, path: str, headers: Mapping[bytes, bytes]) -> Caller | None:
        """Raises HTTPException. A route that needs no key has a caller only if that one may read."""
        if self._has_keys:
            return self._check_key(method, path, headers.get(b"authorization", b""))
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
        return _ANYONE

    def _check_key(self, method: bytes, path: str, authorization: bytes) -> Caller | None:
        is_deciding = path in DECIDING_PATHS
        key = authorization[7:] if authorization[:7].lower() == b"bearer " else b""
        if not is_deciding and (path in OPEN_PATHS or path.startswith(_OPEN_PREFIXES)):
            return next((caller for allowed, caller in self._readers if compare_digest(key, allowed)), None)
        only_reads = not is_deciding and method in (b"GET", b"HEAD")
        for allowed, caller in self._deciders if is_deciding else self._readers:
            if compare_digest(key, allowed) and (is_deciding or only_reads or caller.may_change):
                return caller
        if any(compare_digest(key, known) for known, _ in self._deciders + self._readers):
            kind = (
                "deciding or managing"
                if is_deciding
                else "managing or read-only"
                if only_reads
                else "managing"
            )
            raise HTTPException(403, f"Authorization: this route needs a {kind} key")
        detail = "Authorization: the key is wrong" if key else "Authorization: send `Bearer` and an API key"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _callers(keys: Iterable[SecretStr], may_change: bool) -> list[tuple[bytes, Caller]]:
    """A key without a name is known by the start of its hash, which is too short to confirm a guess at it."""
    callers = []
    for key in keys:
        secret = key.get_secret_value().encode()
        name = key.name if isinstance(key, NamedKey) else f"key {hashlib.sha256(secret).hexdigest()[:4]}"
        callers.append((secret, Caller(name, has_key=True, may_change=may_change)))
    return callers


def _host_name(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or ""
    except ValueError:
        return ""
