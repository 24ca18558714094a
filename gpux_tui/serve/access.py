"""Access control: the server checks the token, and refuses requests from other sites' pages.

A browser lets any page send a request to this machine. It names that page in Origin, or it says in
Sec-Fetch-Site that the page is another site's. A page can also point its own domain at 127.0.0.1
(DNS rebinding), and then only Host gives it away.
"""

import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from gpux_tui.base.text import shorten

_PATHS_WITHOUT_TOKEN = ("/health", "/v2/health/live", "/v2/health/ready")
# Containers reach their host by these names, which nobody can register.
_CONTAINER_NAMES = ("host.docker.internal", "host.containers.internal")
_WILDCARD_HOSTS = ("", "0.0.0.0", "::")
_REMEDY = "If it is yours, add its name to serving.allowed_hosts."


def _parse_ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _hostname(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_local(name: str) -> bool:
    if address := _parse_ip(name):
        return address.is_loopback
    return name == "localhost" or name.endswith(".localhost")


class Access:
    """The access rules of a server that was told to listen on `host`, an address or a name."""

    def __init__(self, host: str, token: str | None) -> None:
        self._host = host.lower()
        self._token = token

    def check(self, scope: Scope, allowed_hosts: Collection[str]) -> None:
        """Raise an HTTPException if the request must not be answered."""
        headers = Headers(scope=scope)
        if self._has_token(headers):  # Another site's page cannot know the token.
            return
        if self._token and scope["path"] not in _PATHS_WITHOUT_TOKEN:
            message = "This server needs the header Authorization: Bearer TOKEN."
            raise HTTPException(401, message, {"www-authenticate": "Bearer"})
        is_private = self._is_on_loopback(scope)
        if is_private or allowed_hosts:
            self._check_host(headers, allowed_hosts)
        _check_origin(scope["method"], headers, allowed_hosts)
        if is_private and scope["method"] == "POST":
            _check_content_type(headers)

    def _has_token(self, headers: Headers) -> bool:
        if not self._token:
            return False
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(token.encode("latin-1"), self._token.encode())
        return matches and scheme.lower() == "bearer"

    def _is_on_loopback(self, scope: Scope) -> bool:
        # A server on every address has names that it cannot know, even behind a local proxy.
        if self._host in _WILDCARD_HOSTS or not scope.get("server"):
            return False
        local_address = scope["server"][0]
        return _is_local(local_address)

    def _check_host(self, headers: Headers, allowed_hosts: Collection[str]) -> None:
        host = headers.get("host")
        if not host:  # Every browser sends one.
            return
        name = _hostname(f"//{host}")
        if _parse_ip(name) or _is_local(name):  # Only a name in the DNS can be rebound.
            return
        if name not in (self._host, *_CONTAINER_NAMES, *allowed_hosts):
            message = f'This server does not answer for the host "{shorten(host)}". {_REMEDY}'
            raise HTTPException(403, message)


def _check_origin(method: str, headers: Headers, allowed_hosts: Collection[str]) -> None:
    site = headers.get("sec-fetch-site")
    origin = headers.get("origin")
    if site == "same-origin":  # The browser knows this even if a proxy has rewritten Host.
        return
    if origin is None:
        follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if site == "cross-site" and not follows_link:
            raise HTTPException(403, "This server does not answer other sites' pages.")
        return
    name = _hostname(origin)
    _scheme, _, authority = origin.partition("://")
    is_same_origin = authority.lower() == headers.get("host", "?").lower()
    if not (is_same_origin or _is_local(name) or name in allowed_hosts):
        message = f'This server does not answer pages from "{shorten(origin)}". {_REMEDY}'
        raise HTTPException(403, message)


def _check_content_type(headers: Headers) -> None:
    """Refuse text/plain, which is the only type in which an HTML form can carry JSON.

    Older browsers send forms with no Origin, so the check of the origin misses them.
    """
    media_type, _, _parameters = headers.get("content-type", "").partition(";")
    if media_type.strip().lower() == "text/plain":
        raise HTTPException(
            415, "Any web page can send text/plain. Send JSON as Content-Type: application/json."
        )
