"""The table of commands. Each imports what it needs when it runs, so that --help is quick."""

import itertools
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.version import VERSION
from gpux_tui.cli import (
    bench,
    build,
    clean,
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
    workbench,
)
from gpux_tui.cli.terminal import say, settings

JOBS = {
    "Get a model": ("open", "pull", "convert", "init", "validate"),
    "Run it": ("predict", "generate", "run"),
    "Compare providers": ("providers", "env", "bench", "profile", "history", "compare"),
    "Make it faster or smaller, and keep it right": ("tune", "eval", "why", "record"),
    "Serve and ship": ("serve", "load", "build", "export"),
    "Look inside": ("inspect", "extract", "operators", "optimize"),
    "Other": ("schema", "clean"),
}
_GROUP_OPTIONS = ("--help", "--version", "--install-completion", "--show-completion")


class _Commands(TyperGroup):
    """Without a command, the arguments are the workbench's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args[:1] in (["--verbose"], ["-v"]) and len(args) > 1:  # GPUX takes it first
            args = [*args[1:], "--verbose"]
        # The workbench takes one project, so a word with more after it is a mistyped command.
        words = list(itertools.takewhile(lambda word: not word.startswith("-"), args))
        is_ours = args and (args[0] in self.commands or args[0] in _GROUP_OPTIONS)
        if not (is_ours or len(words) > 1 or ctx.resilient_parsing):
            args = ["open", *args]
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                helps = ((name, self.commands[name].help or "") for name in names)
                formatter.write_dl(
                    [
                        (name.ljust(width), text.partition(". ")[0].rstrip("."))
                        for name, text in helps
                    ]
                )


_shared = typer.Typer(add_completion=False)


@_shared.command()
def _every_command(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show every step, native logs and tracebacks.")
    ] = False,
) -> None:
    settings.verbose = verbose


_SHARED_OPTIONS = typer.main.get_command(_shared).params


class _Command(TyperCommand):
    """Takes the options of `_every_command` besides its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _SHARED_OPTIONS

    def invoke(self, ctx: Any) -> Any:
        _every_command(ctx.params.pop("verbose"))
        return super().invoke(ctx)


app = typer.Typer(cls=_Commands, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gpux-tui {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the fastest way to run an ONNX model that still gives the right answer.

    With no command, `gpux-tui [PROJECT] [--pane NAME]` opens the workbench.
    """


app.command("open", cls=_Command)(workbench.open_workbench)
for _command in (
    *(providers.providers, init.init, validate.validate, validate.schema, inspect.inspect),
    *(bench.bench, history.history, history.compare, profile.profile, profile.why),
    *(extract.extract, extract.operators, extract.optimize, build.build, build.record),
    *(run.run, predict.predict, generate.generate, evaluate.evaluate, serve.serve, load.load),
    *(export.export, tune.tune, convert.convert, pull.pull, clean.clean),
):
    app.command("eval" if _command is evaluate.evaluate else None, cls=_Command)(_command)
_env = typer.Typer(help="Add, list or remove environments: other runtimes and machines.")
_env.command(cls=_Command)(env.add)
_env.command("list", cls=_Command)(env.list_all)
_env.command(cls=_Command)(env.remove)
app.add_typer(_env, name="env", no_args_is_help=True)


def execute(arguments: list[str]) -> int:
    """Run one command line, and give its exit status."""
    try:
        app(arguments, prog_name=Path(sys.argv[0]).stem.replace("__main__", "gpux"))
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        if settings.verbose and not isinstance(error, GpuxError):
            raise
        if settings.verbose and (log := getattr(error, "log", "")):
            say(log, "dim")
        say(f"error: {explain(error)}", "red")
        return 1
    return 0
