"""The machine, each provider's state, and environments."""

import re
from dataclasses import replace
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Hardware, read_hardware
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.installer import NewEnvironment, NoRuntime, add_environment
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import split_targets
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Field, Form, Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import ProbeRequested
from gpux_tui.ui.panes.meters import machine_lines
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.workers.descriptions import core_loads
from gpux_tui.workers.environments import check_name, remove_environment
from gpux_widgets.lines import TextView
from gpux_widgets.table import Cells, Column, LongTable

_COLUMNS = (
    Column("provider", 15),
    Column("env", 10),
    Column("status", 14),
    Column("reason", 10, grows=True),
)
# In the order of the table, with each one's tone.
_LOOKS = {
    "✓ ready": "success",
    "✗ broken": "error",
    "+ can be added": "primary",
    "– no hardware": "",
    "– other system": "",
}
_READING_SECONDS = 1.0


def _look(state: ProviderState) -> str:
    ready, broken, addable, no_hardware, other_system = _LOOKS
    if state.lacks_hardware and state.status == "missing":
        return no_hardware
    return {"ready": ready, "broken": broken, "missing": addable}.get(state.status, other_system)


def _fixes(state: ProviderState) -> list[str]:
    """Where the fix is a command that `a` runs too, that key stands for it."""
    fix = state.fix and re.sub(
        rf":? ?gpux env add {state.name}( --force)?$", " press a to install it.", state.fix
    )
    return [in_keys(fix.strip(), {})] if fix else []


def _words(line: str) -> list[str]:
    """Separated by spaces outside quotes. Backslashes stay, for Windows paths."""
    return [word.replace('"', "") for word in split_targets(line)]


class HardwarePane(Pane):
    DEFAULT_CSS = """
    HardwarePane {
        #machine { height: 6; max-height: 40%; }
        LongTable { height: 1fr; }
        #state { height: 5; }
    }
    HardwarePane.-tall #state { height: 7; }
    """
    FLAGS = {"--python": "the Python field (a)", "--package": "the Packages field (a)"}
    BINDINGS = keys(
        ("a", "add", "Add env", "Build an environment, or register a Python"),
        ("r", "probe", "Probe", "Probe every provider again"),
        ("x", "remove", "Remove env", "Remove the selected row's environment"),
        ("l", "log", "Log", "Show what the selected provider printed"),
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.machine_view = TextView(title="Machine", id="machine")
        self.first = self.table = LongTable("Providers", "Running a test model on each provider…")
        self.states: list[ProviderState] = []
        self.state_view = TextView(title="Selected", id="state")
        self._has_asked = False

    def compose(self) -> ComposeResult:
        yield from (self.machine_view, self.table, self.state_view)

    def on_mount(self) -> None:
        self._timer = self.set_interval(_READING_SECONDS, self._read, pause=True)

    def on_show(self) -> None:
        self._read()
        self._timer.resume()
        self._probe_thoroughly()

    def _probe_thoroughly(self) -> None:
        """Once, and only when this pane is looked at, since it connects to other machines."""
        machine = self.state.machine
        if machine and machine.is_quick and self.is_current and not self._has_asked:
            self._has_asked = True
            self.send(ProbeRequested(thorough=True))

    def on_hide(self) -> None:
        self._timer.pause()

    def _read(self) -> None:
        if "hardware" not in self.tasks.running:
            self.work("hardware", self._measure, self._show_hardware)

    def _measure(self, _job: Job) -> tuple[Hardware, list[float]]:
        """The first reading is short, so that the pane fills at once."""
        loads = core_loads(_READING_SECONDS * (0.8 if self.machine_view.text else 0.1))
        return read_hardware(), loads

    def _show_hardware(self, reading: tuple[Hardware, list[float]]) -> None:
        hosts = self.state.machine.hosts if self.state.machine else {}
        self.machine_view.show(partial(machine_lines, *reading, hosts), keep_place=True)
        self.machine_view.styles.height = 2 + self.machine_view.line_count

    @property
    def _selected(self) -> ProviderState | None:
        return self.states[self.table.cursor] if self.states else None

    def on_machine(self) -> None:
        assert self.state.machine is not None
        picked = self.state.machine.auto_order()[:1]
        rows: list[Cells] = []
        self.states = sorted(self.state.machine.states, key=lambda s: list(_LOOKS).index(_look(s)))
        for state in self.states:
            name, look = state.name + " ← auto" * (state in picked), _look(state)
            style = "dim" * look.startswith("–")
            env = state.env if state.status in ("ready", "broken") else ""
            status = toned(look, _LOOKS[look]) if _LOOKS[look] else safe(look, style)
            rows.append([safe(name, style), safe(env, style), status, safe(state.reason, style)])
        self.table.show_rows(_COLUMNS, rows)
        self.on_long_table_highlighted()
        self._probe_thoroughly()

    def on_long_table_highlighted(self) -> None:
        if (state := self._selected) and self.state.machine:
            self.state_view.border_title = safe(
                PROVIDERS[state.name].title + (f" on {state.host}" if state.host else "")
            )
            fix = [Text.assemble(("Fix: ", "bold"), safe(each)) for each in _fixes(state)]
            self.state_view.show(
                [safe(state.reason), *fix, safe(self.state.machine.auto_reason(), "dim")]
            )

    def fail(self, error: Exception) -> None:
        self.state_view.show([self.advised(explain(error), "error")])
        if self.state.machine is None:
            self.table.show_message("The probe failed. Press r to try again.")

    def action_probe(self) -> None:
        self.send(ProbeRequested(refresh=True, thorough=True))

    def action_add(self) -> None:
        state = self._selected
        form = Form(
            "Add an environment",
            Field(
                "Name. A provider's name installs that provider.",
                state.name if state and state.fix else "",
                "openvino",
            ),
            Field("A Python that you already have. Nothing is installed into it.", hint="optional"),
            Field("Packages", hint="optional, such as onnxruntime==1.22"),
            Field("Variables", hint="optional, NAME=VALUE"),
            Field("Custom-operator libraries", hint="optional"),
            Field("On another machine, through ssh", hint="optional, user@host"),
        )
        self.ask(form, self._confirm_add)

    def _confirm_add(self, values: list[str]) -> None:
        name, python, packages, variables, libraries, ssh = values
        check_name(name)
        new = NewEnvironment(
            name,
            python or None,
            _words(packages),
            _words(variables),
            _words(libraries),
            replace=True,
            ssh=ssh or None,
        )

        if self.state.machine and any(report.env == name for report in self.state.machine.reports):
            self.ask(
                Notice("Replace it?", [f"The environment {name} exists."], ["Replace"]),
                lambda _: self._add(new),
            )
        else:
            self._add(new)

    def _add(self, new: NewEnvironment) -> None:
        def failed(error: Exception) -> None:
            if not isinstance(error, NoRuntime):
                self.fail(error)
                return
            offer = Notice("Build an environment there?", [error.cause], ["Build"])
            self.ask(offer, lambda _: self._add(replace(new, install=True)))

        done = partial(self._changed, f"Added {new.name}.")
        work = partial(add_environment, new)
        self.tasks.start("environment", work, done, failed, f"Adding {new.name}")

    def _changed(self, message: str, _: object) -> None:
        self.tell(message, "success")
        self.send(ProbeRequested(thorough=True))

    def action_remove(self) -> None:
        def confirm(name: str) -> None:
            check_name(name)
            notice = Notice(
                f"Remove {name}?",
                ["What gpux-tui installed or copied for it is deleted."],
                ["Remove"],
            )
            done = partial(self._changed, f"Removed {name}.")
            self.ask(
                notice,
                lambda _: self.work(
                    "environment", partial(remove_environment, name), done, "Removing"
                ),
            )

        if state := self._selected:
            self.attempt(confirm, state.env)

    def action_log(self) -> None:
        if state := self._selected:
            self.app.push_screen(
                Notice(f"{state.name} in {state.env}", [state.log or "It printed nothing."])
            )
