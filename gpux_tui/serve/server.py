"""Starting the server: its address, its token and uvicorn."""

import gc
import ipaddress
import os
import signal
import socket
from collections.abc import Callable

import uvicorn

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.project.location import Location
from gpux_tui.serve.curl import example_line
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.routes import make_app
from gpux_tui.serve.service import Overrides, Service

_EXTRA_SHUTDOWN_SECONDS = 5  # A shutdown waits for this much longer than a request may take.


def _bind(host: str, port: int) -> socket.socket:
    """Return a socket that holds the port, but does not listen yet."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = addresses[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # On Windows, this option would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        remedy = Advice("Choose another ", Setting.PORT, " or ", Setting.HOST, ".")
        raise GpuxError(f"Cannot listen on {host}:{port}: {reason}.", remedy) from error
    return listener


def exposure_warning(address: str, has_token: bool) -> str | None:
    """Return a warning if other machines can reach a server at this address."""
    if ipaddress.ip_address(address).is_loopback:
        return None
    exposed = f"The model is exposed to the network on {address}."
    if has_token:
        return f"{exposed} The token is sent unencrypted."
    return f"{exposed} Set {TOKEN_VARIABLE} to protect it."


def _url(host: str, port: int) -> str:
    if ":" in host:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


def _uvicorn_server(service: Service, token: str | None, verbose: bool) -> uvicorn.Server:
    request_timeout = int(service.current.serving.timeout)
    config = uvicorn.Config(
        make_app(service, token),
        log_level="info" if verbose else "warning",
        access_log=verbose,
        proxy_headers=False,
        timeout_graceful_shutdown=request_timeout + _EXTRA_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(
    location: Location,
    overrides: Overrides,
    on_event: Callable[[ServerEvent], None],
    watch: bool = True,
    verbose: bool = False,
    shows_example: bool = False,
) -> None:
    """Load a project, and serve it until a signal stops the server."""
    service = Service(location, overrides, on_event, watch)
    token = service.token()
    requested_port = overrides.port
    if requested_port is None:
        requested_port = service.project.config.serving.port
    # The port is bound before the model loads, so that a port in use fails at once.
    with _bind(service.host, requested_port) as listener:
        host, port = listener.getsockname()[:2]
        if warning := exposure_warning(host, bool(token)):
            service.job.warn(warning)
        service.load()

        server = _uvicorn_server(service, token, verbose)
        # Uvicorn raises the signal again after it has drained, and a drained exit is a clean one.
        signal.signal(signal.SIGTERM, server.handle_exit)
        gc.freeze()  # What was imported need not be walked at every collection.
        listener.listen(server.config.backlog)

        url = _url(host, port)
        banner = f"Serving {service.describe()} at {url}"
        on_event(ServerEvent(event="ready", message=banner, url=url))
        if shows_example:
            example = example_line(service.project, url, Job())
            on_event(ServerEvent(event="output", message=example))
        server.run([listener])
