"""Which requests are answered: those with the token, and none from another site's pages.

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

_OPEN_PATHS = ("/health", "/v2/health/live", "/v2/health/ready")
# Containers reach their host by these names, which nobody can register.
_CONTAINER_NAMES = ("host.docker.internal", "host.containers.internal")
_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_ALLOW = "If it is yours, add its name to serving.allowed_hosts."


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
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
    if address := _address(name):
        return address.is_loopback
    return name == "localhost" or name.endswith(".localhost")


class Access:
    def __init__(self, host: str, token: str | None) -> None:
        """`host` is the address or the name that the server was told to listen on."""
        self._host = host.lower()
        self._token = token

    def check(self, scope: Scope, allowed_hosts: Collection[str]) -> None:
        """Raise an HTTPException if the request must not be answered."""
        headers = Headers(scope=scope)
        if self._has_token(headers):  # No other site knows it.
            return
        if self._token and scope["path"] not in _OPEN_PATHS:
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
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
        return is_right and scheme.lower() == "bearer"

    def _is_on_loopback(self, scope: Scope) -> bool:
        """A server on every address has names that it cannot know, even for a local proxy."""
        if self._host in _EVERY_ADDRESS or not scope.get("server"):
            return False
        return _is_local(scope["server"][0])

    def _check_host(self, headers: Headers, allowed_hosts: Collection[str]) -> None:
        host = headers.get("host")
        if not host:  # Every browser sends one.
            return
        name = _hostname(f"//{host}")
        if _address(name) or _is_local(name):  # Only a name in the DNS can be rebound.
            return
        if name not in (self._host, *_CONTAINER_NAMES, *allowed_hosts):
            message = f'This server does not answer for the host "{shorten(host)}". {_ALLOW}'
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
    is_own_page = origin.partition("://")[2].lower() == headers.get("host", "?").lower()
    if not (is_own_page or _is_local(name) or name in allowed_hosts):
        message = f'This server does not answer pages from "{shorten(origin)}". {_ALLOW}'
        raise HTTPException(403, message)


def _check_content_type(headers: Headers) -> None:
    """An HTML form can carry JSON only as text/plain, and older browsers give forms no Origin."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() == "text/plain":
        raise HTTPException(
            415, "Any web page can send text/plain. Send JSON as Content-Type: application/json."
        )
