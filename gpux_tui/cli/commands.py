"""The table of commands. Each imports what it needs when it runs, so that --help is quick."""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gpux_tui.base.errors import GpuxError, RunError, explain
from gpux_tui.base.version import VERSION
from gpux_tui.cli import (
    bench,
    build,
    clean,
    compare,
    convert,
    env,
    evaluate,
    export,
    extract,
    generate,
    history,
    init,
    inspect,
    load,
    predict,
    profile,
    providers,
    pull,
    run,
    serve,
    tune,
    validate,
    why,
    workbench,
)
from gpux_tui.cli.terminal import say, settings

HELP_SECTIONS = {
    "Get a model": ("open", "pull", "convert", "init", "validate"),
    "Run it": ("predict", "generate", "run"),
    "Compare providers": ("providers", "env", "bench", "profile", "history", "compare"),
    "Make it faster or smaller, and keep it right": ("tune", "eval", "why", "record"),
    "Serve and ship": ("serve", "load", "build", "export"),
    "Look inside": ("inspect", "extract", "operators", "optimize"),
    "Other": ("schema", "clean"),
}
_COMMANDS: dict[str, Callable[..., None]] = {
    "open": workbench.open_workbench,
    "providers": providers.providers,
    "init": init.init,
    "validate": validate.validate,
    "schema": validate.schema,
    "inspect": inspect.inspect,
    "bench": bench.bench,
    "history": history.history,
    "compare": compare.compare,
    "profile": profile.profile,
    "why": why.why,
    "extract": extract.extract,
    "operators": extract.operators,
    "optimize": extract.optimize,
    "build": build.build,
    "record": build.record,
    "run": run.run,
    "predict": predict.predict,
    "generate": generate.generate,
    "eval": evaluate.evaluate,
    "serve": serve.serve,
    "load": load.load,
    "export": export.export,
    "tune": tune.tune,
    "convert": convert.convert,
    "pull": pull.pull,
    "clean": clean.clean,
}
_ENV_COMMANDS: dict[str, Callable[..., None]] = {
    "add": env.add,
    "list": env.list_all,
    "remove": env.remove,
}
_ROOT_OPTIONS = ("--help", "--version", "--install-completion", "--show-completion")


class _RootGroup(TyperGroup):
    """The group of all commands, which opens the workbench if none is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # GPUX takes this option before the command.
        if len(args) > 1 and args[0] in ("--verbose", "-v"):
            args = [*args[1:], "--verbose"]
        is_completing = ctx.resilient_parsing
        if not is_completing and self._is_for_workbench(args):
            args = ["open", *args]
        return super().parse_args(ctx, args)

    def _is_for_workbench(self, args: list[str]) -> bool:
        if args and (args[0] in self.commands or args[0] in _ROOT_OPTIONS):
            return False
        # The workbench takes one project, so a word with another after it is a mistyped command.
        words = list(itertools.takewhile(lambda word: not word.startswith("-"), args))
        return len(words) <= 1

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for name in self.commands)
        for title, names in HELP_SECTIONS.items():
            rows = [(name.ljust(width), self._summary(name)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def _summary(self, name: str) -> str:
        help_text = self.commands[name].help or ""
        first_sentence, _, _ = help_text.partition(". ")
        return first_sentence.rstrip(".")


# Typer makes options only from a function's signature, so the shared ones need a dummy command.
_shared = typer.Typer(add_completion=False)


@_shared.command()
def _apply_shared_options(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show every step, native logs and tracebacks.")
    ] = False,
) -> None:
    settings.verbose = verbose


_SHARED_OPTIONS = typer.main.get_command(_shared).params


class _Command(TyperCommand):
    """A command that takes the shared options besides its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _SHARED_OPTIONS

    def invoke(self, ctx: Any) -> Any:
        _apply_shared_options(ctx.params.pop("verbose"))
        settings.flags = {flag for parameter in self.params for flag in parameter.opts}
        return super().invoke(ctx)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gpux-tui {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the fastest way to run an ONNX model that still gives the right answer.

    With no command, `gpux-tui [PROJECT] [--pane NAME]` opens the workbench.
    """


def _add_commands(group: typer.Typer, commands: dict[str, Callable[..., None]]) -> None:
    for name, function in commands.items():
        group.command(name, cls=_Command)(function)


def _new_app(commands: dict[str, Callable[..., None]]) -> typer.Typer:
    new_app = typer.Typer(
        cls=_RootGroup, callback=_root, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    _add_commands(new_app, commands)
    return new_app


app = _new_app(_COMMANDS)
_env_group = typer.Typer(help="Add, list or remove environments: other runtimes and machines.")
_add_commands(_env_group, _ENV_COMMANDS)
app.add_typer(_env_group, name="env", no_args_is_help=True)


def _app_for(arguments: list[str]) -> typer.Typer:
    """Leave out the commands that are not named, since Typer reads every signature as it starts."""
    if arguments and arguments[0] in _COMMANDS:
        name = arguments[0]
        return _new_app({name: _COMMANDS[name]})
    return app


def execute(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    program = Path(sys.argv[0]).stem.replace("__main__", "gpux")
    try:
        _app_for(arguments)(arguments, prog_name=program)
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        if settings.verbose:
            if not isinstance(error, GpuxError):
                raise
            if isinstance(error, RunError) and error.log:
                say(error.log, "dim")
        say("error: " + explain(error), "red")
        return 1
    return 0
