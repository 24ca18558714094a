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


def _find_export(name: str, folder: str) -> Location:
    """Find the export in the working directory, or else in the folder that serve.yaml names."""
    config_name = CONFIG_NAMES[0]
    working_directory = Path.cwd()
    local_config = working_directory / config_name
    # The project that the export was made from has the same name, but no serve.yaml.
    if (working_directory / "serve.yaml").is_file() and peek(local_config, "name") == name:
        return Location(local_config)
    config = Path(folder, config_name)
    if not config.is_file():
        raise GpuxError(
            f"The export of {name} is not in {folder} or {working_directory} on this node.",
            "Copy it there, or correct args.folder in serve.yaml.",
        )
    return Location(config)


def _log_event(event: ServerEvent) -> None:
    level = logging.WARNING if event.event == "warning" else logging.INFO
    _log.log(level, event.message)


# Ray names a deployment after its class, and every exported serve.yaml refers to it by that name.
class Model:
    """One replica. Ray sends it requests only once it has loaded, and replayed the test cases."""

    def __init__(self, name: str, folder: str, trust: bool = False) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        self._has_gpu = bool(resources.get("GPU"))
        overrides = Overrides(cores=resources.get("CPU") or None, replays_cases=True, trust=trust)
        self._service = Service(_find_export(name, folder), overrides, _log_event, watch=False)
        self._token = self._service.token()
        self._service.load()
        self.check_health()
        _log.info("Serving %s", self._service.describe())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return make_app(self._service, self._token)

    def check_health(self) -> None:
        """Have Ray replace this replica if it leaves its GPU unused, or cannot start a worker."""
        if self._has_gpu:
            self._service.current.require_gpu()
        if failure := self._service.current.failure:
            raise GpuxError(failure)


def application(args: dict[str, Any]) -> Any:
    """Build the application from the `args` in serve.yaml."""
    deployment = serve.deployment(serve.ingress()(Model))
    return deployment.bind(args["name"], args["folder"], args.get("trust") is True)
