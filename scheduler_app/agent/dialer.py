"""Opens WebSockets to a server."""

import ipaddress
import resource
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from websockets.asyncio.client import connect

from scheduler_app.agent.config import AgentError
from scheduler_app.spec.protocol import TOKEN_HEADER

PING_INTERVAL = 10.0
PING_TIMEOUT = 20.0
_ENOUGH_FILES = 2**20


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """A redirect is never followed: it would carry the token and the node's secret to another address."""
        return exc


class Dialer:
    def __init__(self, address: str, token: str, ca_file: Path | None) -> None:
        try:
            url = urlsplit(address)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise AgentError(f'The server\'s address "{address}" is not an http or https URL.')
        if not (token.isascii() and token.isprintable()):
            raise AgentError("The token holds characters that no token has.")
        self.address = address
        self._base = f"{'wss' if url.scheme == 'https' else 'ws'}://{url.netloc}{url.path.rstrip('/')}"
        self._direct = _is_local(url.hostname or "")
        self._headers = {TOKEN_HEADER: token} if token else {}
        self._tls = _tls(ca_file) if url.scheme == "https" else None

    def dial(self, path: str, headers: Mapping[str, str], *, patient: bool = False) -> connect:
        """A `patient` connection stays open although the other side is too slow to answer pings."""
        return _Connect(
            self._base + path,
            additional_headers={**self._headers, **headers},
            ssl=self._tls,
            proxy=None if self._direct else True,
            compression=None,
            max_size=None,
            ping_interval=PING_INTERVAL,
            ping_timeout=None if patient else PING_TIMEOUT,
            close_timeout=None if patient else 1,
        )


def raise_open_file_limit() -> int:
    """Returns the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = max(soft, _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return limit


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _tls(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise AgentError(f"Cannot read CA certificates from {ca_file}: {error.strerror}.") from error
