"""gpux serve"""

import contextlib
import json
import sys
from typing import Annotated, TextIO

import typer

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.text import printable_lines
from gpux_tui.cli.options import ConfigOption, ProjectArgument, TrustFlag
from gpux_tui.cli.terminal import for_command, settings


def _log(stream: TextIO, text: str) -> None:
    """Write a line of the log, and carry on if nobody reads the log any more.

    `say` would end the server, since Rich exits on a broken pipe.
    """
    with contextlib.suppress(OSError):
        stream.write(f"{printable_lines(text)}\n")
        stream.flush()


def _drop_unwritten_log() -> None:
    """Drop output that cannot be written. Python would retry it at exit, and exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                stream.close()


def serve(
    project: ProjectArgument = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            "-p",
            min=0,
            max=65535,
            help="The port to listen on; by default, the one in the config, or 8080.",
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            "--host",
            "-h",
            help="The address to listen on; by default, the one in the config, or 127.0.0.1.",
        ),
    ] = None,
    config: ConfigOption = None,
    provider: Annotated[
        str | None,
        typer.Option(
            metavar="PROVIDER",
            help="Where to run the config's model and variant. Fails instead of falling back.",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=64, help="Sessions on each device.")
    ] = None,
    watch: Annotated[
        bool, typer.Option(help="Reload when the config or the model changes.")
    ] = True,
    cases: Annotated[
        bool, typer.Option("--cases", help="Serve only a model that passes the test cases.")
    ] = False,
    trust: TrustFlag = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each event, such as ready, as a line of JSON.")
    ] = False,
) -> None:
    """Serve a model over HTTP. If GPUX_TOKEN is set, requests need it as a bearer token."""
    from gpux_tui.project.location import locate
    from gpux_tui.project.trust import NotTrusted
    from gpux_tui.serve.events import ServerEvent
    from gpux_tui.serve.server import run_server
    from gpux_tui.serve.service import Overrides

    def log_event(event: ServerEvent) -> None:
        if as_json:
            _log(sys.stdout, json.dumps(event.model_dump()))
        else:
            _log(sys.stderr, str(event))

    overrides = Overrides(host, port, provider, workers, replays_cases=cases, trust=trust)
    is_interactive = not as_json and sys.stderr.isatty()
    try:
        run_server(
            locate(project, config),
            overrides,
            log_event,
            watch=watch,
            verbose=settings.verbose,
            shows_example=is_interactive,
        )
    except (GpuxError, OSError) as error:
        if not as_json:
            raise
        message = explain(error)
        if isinstance(error, NotTrusted):
            message = for_command(message)
        log_event(ServerEvent(event="error", message=message))
        raise typer.Exit(1) from error
    _drop_unwritten_log()
