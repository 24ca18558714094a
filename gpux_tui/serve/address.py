"""A server's URL, and asking it for JSON. No proxy is used, and no redirect is followed."""

import contextlib
import http.client
import os
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, urlsplit

import orjson

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import shorten
from gpux_tui.serve.events import TOKEN_VARIABLE

_PATIENCE = 10


def is_url(text: str) -> bool:
    return "://" in text


def token_header() -> dict[str, str]:
    token = os.environ.get(TOKEN_VARIABLE, "")
    if not token.isprintable():
        raise InputError(
            f"{TOKEN_VARIABLE} contains a line break or another control character.", "Remove it."
        )
    return {"authorization": f"Bearer {token}"} if token else {}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_secure: bool
    path: str  # with no slash at its end, unless a route's has one
    query: str = ""  # with its question mark

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url.strip())
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in ("http", "https") or not host or " " in host:
                raise ValueError
        except ValueError:
            cause = f'"{shorten(url)}" is not the URL of a server.'
            raise InputError(cause, "Write it like http://localhost:8080.") from None
        if parts.username is not None:
            raise InputError(
                "The URL must not contain a user name or password.", f"Set {TOKEN_VARIABLE}."
            )
        path, query = (quote(part, safe="/%:@=&+,;") for part in (parts.path, parts.query))
        is_secure = parts.scheme == "https"
        path = "" if path == "/" else path
        return cls(host, port or (443 if is_secure else 80), is_secure, path, query and f"?{query}")

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.is_secure else 80) else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"http{'s' * self.is_secure}://{self.authority}"

    def get(self, path: str) -> dict[str, Any] | None:
        """None unless it answers with a JSON object."""
        kind = http.client.HTTPSConnection if self.is_secure else http.client.HTTPConnection
        headers = token_header()
        with (
            contextlib.suppress(OSError, ValueError, http.client.HTTPException),
            contextlib.closing(kind(self.host, self.port, timeout=_PATIENCE)) as connection,
        ):
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            content = orjson.loads(response.read(limits.SETTINGS_BYTES))
            if response.status == 200 and isinstance(content, dict):
                return content
        return None
