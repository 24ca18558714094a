"""The machine, each provider's state, and environments."""

from dataclasses import replace
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.base.text import format_size
from gpux_tui.engine.machine.hardware import Hardware, read_hardware
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.installer import NewEnvironment, NoRuntime, add_environment
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import split_targets
from gpux_tui.ui.bars import safe
from gpux_tui.ui.dialogs import Field, Form, Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import ProbeRequested
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.tasks import Tasks
from gpux_tui.workers.descriptions import describe_hardware, summarise_hardware
from gpux_tui.workers.environments import check_name, remove_environment
from gpux_widgets.lines import TextView
from gpux_widgets.table import Cells, Column, LongTable

_COLUMNS = (
    Column("provider", 17),
    Column("env", 10),
    Column("status", 13),
    Column("reason", 10, grows=True),
)
_LOOKS = {
    "ready": ("●", "success"),
    "broken": ("✗", "error"),
    "missing": ("○", ""),
    "unsupported": ("–", ""),
}
_READING_SECONDS = 2


def _words(line: str) -> list[str]:
    """Apart by spaces outside quotes. Backslashes stay, for Windows paths."""
    return [word.replace('"', "") for word in split_targets(line)]


class HardwarePane(Pane):
    DEFAULT_CSS = """
    HardwarePane { #machine { height: 5; } LongTable { height: 1fr; } #state { height: 6; } }
    HardwarePane.-wide #state { height: 9; }
    """
    BINDINGS = keys(
        ("a", "add", "Add env", "Build an environment, or register a Python"),
        ("r", "probe", "Probe", "Probe every provider again"),
        ("x", "remove", "Remove env", "Remove the selected row's environment"),
        ("l", "log", "Log", "Show what the selected provider printed"),
    )

    def __init__(self, tasks: Tasks) -> None:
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
        if machine and machine.is_quick and self.has_class("-shown") and not self._has_asked:
            self._has_asked = True
            self.send(ProbeRequested(thorough=True))

    def on_hide(self) -> None:
        self._timer.pause()

    def _read(self) -> None:
        if "hardware" not in self.tasks.running:
            self.work("hardware", lambda _: read_hardware(), self._show_hardware)

    def _show_hardware(self, hardware: Hardware) -> None:
        lines = [
            Text.assemble((f"{label:8}", "bold"), safe(text))
            for label, text in describe_hardware(hardware)
        ]
        for host, found in self.state.machine.hosts.items() if self.state.machine else ():
            memory = found and f", {format_size(found.memory_bytes)}"
            about = f"{summarise_hardware(found)}{memory}" if found else "not reached"
            lines.append(Text.assemble(("ssh     ", "bold"), safe(f"{host}: {about}")))
        width = max(self.machine_view.size.width - 1, 20)
        self.machine_view.styles.height = 2 + min(
            sum(1 + line.cell_len // width for line in lines), 10
        )
        self.machine_view.show(lines, keep_place=True)

    @property
    def _selected(self) -> ProviderState | None:
        return self.states[self.table.cursor] if self.states else None

    def on_machine(self) -> None:
        assert self.state.machine is not None
        picked = self.state.machine.auto_order()[:1]
        rows: list[Cells] = []
        self.states = sorted(self.state.machine.states, key=lambda s: list(_LOOKS).index(s.status))
        for state in self.states:
            sign, level = _LOOKS[state.status]
            name = state.name + (" ← auto" if state in picked else "")
            rows.append(
                [name, state.env, self.toned(f"{sign} {state.status}", level), safe(state.reason)]
            )
        self.table.show_rows(_COLUMNS, rows)
        self.on_long_table_highlighted()
        self._probe_thoroughly()

    def on_long_table_highlighted(self) -> None:
        if (state := self._selected) and self.state.machine:
            self.state_view.border_title = safe(
                PROVIDERS[state.name].title + (f" on {state.host}" if state.host else "")
            )
            fix = (
                [Text.assemble(("Fix: ", "bold"), safe(state.fix), ("  (a)", "dim"))]
                if state.fix
                else []
            )
            self.state_view.show(
                [safe(state.reason), *fix, safe(self.state.machine.auto_reason(), "dim")]
            )

    def fail(self, error: Exception) -> None:
        self.state_view.show([self.toned(explain(error), "error")])
        if self.state.machine is None:
            self.table.show_message("The probe failed. Press r to try again.")

    def action_probe(self) -> None:
        self.send(ProbeRequested(refresh=True, thorough=True))

    def action_add(self) -> None:
        state = self._selected
        form = Form(
            "Add an environment",
            Field(
                "Name: a provider's name is enough",
                state.name if state and state.fix else "",
                "openvino",
            ),
            Field("Python: register this one, and install nothing", hint="optional"),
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
