"""Starting the server: its address, its token and uvicorn."""

import gc
import ipaddress
import os
import signal
import socket
from collections.abc import Callable

import uvicorn

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.project.location import Location
from gpux_tui.serve.calls import example_line
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.routes import make_app
from gpux_tui.serve.service import Overrides, Service


def _bind(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a taken port fails at once. It listens only later."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # on Windows this would let two servers share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        raise GpuxError(
            f"Cannot listen on {host}:{port}: {reason}.", "Choose another --port or --host."
        ) from error
    return listener


def exposure_warning(address: str, has_token: bool) -> str | None:
    if ipaddress.ip_address(address).is_loopback:
        return None
    guard = (
        "The token is sent unencrypted." if has_token else f"Set {TOKEN_VARIABLE} to protect it."
    )
    return f"The model is exposed to the network on {address}. {guard}"


def run_server(
    location: Location,
    overrides: Overrides,
    tell: Callable[[ServerEvent], None],
    watch: bool = True,
    verbose: bool = False,
    gives_example: bool = False,
) -> None:
    service = Service(location, overrides, tell, watch)
    serving = service.project.config.serving
    token = service.token()
    wanted_port = serving.port if overrides.port is None else overrides.port
    with _bind(service.host, wanted_port) as listener:
        host, port = listener.getsockname()[:2]
        if warning := exposure_warning(host, bool(token)):
            service.job.warn(warning)
        service.load()
        config = uvicorn.Config(
            make_app(service, token),
            log_level="info" if verbose else "warning",
            access_log=verbose,
            proxy_headers=False,
            timeout_graceful_shutdown=int(serving.timeout) + 5,
        )
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again after it has drained, and a drained exit is a clean one.
        signal.signal(signal.SIGTERM, server.handle_exit)
        gc.freeze()  # what was imported need not be walked at every collection
        listener.listen(config.backlog)
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        tell(ServerEvent(event="ready", message=f"Serving {service.describe()} at {url}", url=url))
        if gives_example:
            tell(ServerEvent(event="output", message=example_line(service.project, url, Job())))
        server.run([listener])
