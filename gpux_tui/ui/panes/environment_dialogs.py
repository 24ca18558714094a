"""The Hardware pane's dialogs for adding and removing an environment, and the work behind them."""

from dataclasses import replace
from functools import partial

from gpux_tui.providers.installer import NewEnvironment, NoRuntime, add_environment
from gpux_tui.providers.targets import split_targets
from gpux_tui.ui.dialogs import Field, Form, Notice
from gpux_tui.ui.messages import ProbeRequested
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.workers.environments import check_name, remove_environment


def _words(line: str) -> list[str]:
    """Split a line at the spaces outside quotes. Backslashes stay, for Windows paths."""
    return [word.replace('"', "") for word in split_targets(line)]


def _environment_form(name: str) -> Form:
    return Form(
        "Add an environment",
        Field("Name. A provider's name installs that provider.", name, hint="openvino"),
        Field("A Python that you already have. Nothing is installed into it.", hint="optional"),
        Field("Packages", hint="optional, such as onnxruntime==1.22"),
        Field("Variables", hint="optional, NAME=VALUE"),
        Field("Custom-operator libraries", hint="optional"),
        Field("On another machine, through ssh", hint="optional, user@host"),
    )


def _read_environment(values: list[str]) -> NewEnvironment:
    name, python, packages, variables, libraries, ssh = values
    check_name(name)
    return NewEnvironment(
        name,
        python=python or None,
        packages=_words(packages),
        variables=_words(variables),
        libraries=_words(libraries),
        replace=True,
        ssh=ssh or None,
    )


def _announce_change(pane: Pane, message: str) -> None:
    pane.tell(message, "success")
    pane.send(ProbeRequested(thorough=True))


def _add(pane: Pane, environment: NewEnvironment) -> None:
    def done(_result: object) -> None:
        _announce_change(pane, f"Added {environment.name}.")

    def failed(error: Exception) -> None:
        if isinstance(error, NoRuntime):
            offer = Notice("Build an environment there?", [pane.advice(error.cause)], ["Build"])
            pane.ask(offer, lambda _: _add(pane, replace(environment, install=True)))
        else:
            pane.fail(error)

    work = partial(add_environment, environment)
    pane.tasks.start("environment", work, done, failed, f"Adding {environment.name}")


def ask_and_add(pane: Pane, suggested_name: str) -> None:
    """Ask for an environment's settings and add it, asking again before one is replaced."""

    def confirm(values: list[str]) -> None:
        environment = _read_environment(values)
        machine = pane.state.machine
        if machine and any(report.env == environment.name for report in machine.reports):
            lines = [f"The environment {environment.name} exists."]
            pane.ask(Notice("Replace it?", lines, ["Replace"]), lambda _: _add(pane, environment))
        else:
            _add(pane, environment)

    pane.ask(_environment_form(suggested_name), confirm)


def ask_and_remove(pane: Pane, name: str) -> None:
    def done(_result: object) -> None:
        _announce_change(pane, f"Removed {name}.")

    def remove(_choice: str) -> None:
        pane.work("environment", partial(remove_environment, name), done, "Removing")

    check_name(name)
    lines = ["What gpux-tui installed or copied for it is deleted."]
    pane.ask(Notice(f"Remove {name}?", lines, ["Remove"]), remove)
