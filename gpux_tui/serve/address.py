"""The address of a server, as its clients use it."""

import contextlib
import http.client
import os
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import SplitResult, quote, urlsplit

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten
from gpux_tui.serve.events import TOKEN_VARIABLE

_TIMEOUT_SECONDS = 10
_DEFAULT_PORTS = {"http": 80, "https": 443}
_UNQUOTED_CHARACTERS = "/%:@=&+,;"


def is_url(text: str) -> bool:
    return "://" in text


def token_header() -> dict[str, str]:
    """Return the Authorization header for the token in the environment, if there is one."""
    token = os.environ.get(TOKEN_VARIABLE, "")
    if not token.isprintable():
        raise InputError(
            f"{TOKEN_VARIABLE} contains a line break or another control character.", "Remove it."
        )
    return {"authorization": f"Bearer {token}"} if token else {}


def _ascii_host(parts: SplitResult) -> str:
    """Return the URL's host in ASCII. Raise ValueError if it has no valid one."""
    host = (parts.hostname or "").encode("idna").decode()
    if not host or " " in host:
        raise ValueError("the host is not valid")
    return host


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_secure: bool
    path: str  # This is empty for the root.
    query: str = ""  # This includes the question mark.

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in _DEFAULT_PORTS:
                raise ValueError("the scheme is not HTTP")
            host = _ascii_host(parts)
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
        except ValueError:
            cause = f'"{shorten(url)}" is not the URL of a server.'
            raise InputError(cause, "Write it like http://localhost:8080.") from None
        if parts.username is not None:
            raise InputError(
                "The URL must not contain a user name or password.", f"Set {TOKEN_VARIABLE}."
            )
        path = quote(parts.path, safe=_UNQUOTED_CHARACTERS)
        query = quote(parts.query, safe=_UNQUOTED_CHARACTERS)
        return cls(
            host,
            port,
            is_secure=parts.scheme == "https",
            path="" if path == "/" else path,
            query=f"?{query}" if query else "",
        )

    @property
    def scheme(self) -> str:
        return "https" if self.is_secure else "http"

    @property
    def authority(self) -> str:
        """The host and the port, as the Host header gives them."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port == _DEFAULT_PORTS[self.scheme]:
            return host
        return f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def _connection(self) -> http.client.HTTPConnection:
        if self.is_secure:
            return http.client.HTTPSConnection(self.host, self.port, timeout=_TIMEOUT_SECONDS)
        return http.client.HTTPConnection(self.host, self.port, timeout=_TIMEOUT_SECONDS)

    def get(self, path: str) -> dict[str, Any] | None:
        """Return the JSON object at a path, or None if the server does not answer with one.

        No proxy is used, and no redirect is followed.
        """
        headers = token_header()
        try:
            with contextlib.closing(self._connection()) as connection:
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                content = orjson.loads(response.read(limits.SETTINGS_BYTES))
        except (OSError, ValueError, http.client.HTTPException):
            return None
        if response.status == 200 and isinstance(content, dict):
            return content
        return None
