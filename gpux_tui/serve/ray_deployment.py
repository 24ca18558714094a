"""The server as a Ray Serve deployment. Only Ray imports this, by the path in serve.yaml."""

import logging
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp

from gpux_tui.base.errors import GpuxError
from gpux_tui.project.location import CONFIG_NAMES, Location, peek
from gpux_tui.serve.events import ServerEvent
from gpux_tui.serve.routes import make_app
from gpux_tui.serve.service import Overrides, Service

_log = logging.getLogger("ray.serve")


def _find(name: str, folder: str) -> Location:
    """A serve.yaml tells an export from the project that it was made of."""
    here, config = Path.cwd(), CONFIG_NAMES[0]
    if (here / "serve.yaml").is_file() and peek(here / config, "name") == name:
        return Location(here / config)
    if not Path(folder, config).is_file():
        raise GpuxError(
            f"The export of {name} is not in {folder} or {here} on this node.",
            "Copy it there, or correct args.folder in serve.yaml.",
        )
    return Location(Path(folder, config))


def _tell(event: ServerEvent) -> None:
    _log.log(logging.WARNING if event.event == "warning" else logging.INFO, event.message)


class Model:
    """One replica. Ray sends it requests only once it has loaded, and replayed the test cases."""

    def __init__(self, name: str, folder: str) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        self._has_gpu = bool(resources.get("GPU"))
        overrides = Overrides(cores=resources.get("CPU") or None, replays_cases=True)
        self._service = Service(_find(name, folder), overrides, _tell, watch=False)
        self._token = self._service.token()
        self._service.load()
        self.check_health()
        _log.info("Serving %s", self._service.describe())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return make_app(self._service, self._token)

    def check_health(self) -> None:
        """Ray replaces a replica that can start no new worker, or that leaves its GPU unused."""
        if self._has_gpu:
            self._service.current.require_gpu()
        if failure := self._service.current.failure:
            raise GpuxError(failure)


def application(args: dict[str, str]) -> Any:
    return serve.deployment(serve.ingress()(Model)).bind(args["name"], args["folder"])
