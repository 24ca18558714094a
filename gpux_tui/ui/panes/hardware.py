"""The machine, each provider's state, and environments."""

from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine.hardware import Hardware, read_hardware
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import ProviderState
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import ProbeRequested
from gpux_tui.ui.panes.environment_dialogs import ask_and_add, ask_and_remove
from gpux_tui.ui.panes.meters import machine_lines
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.workers.descriptions import core_loads
from gpux_widgets.lines import TextView
from gpux_widgets.table import Cells, Column, LongTable

_COLUMNS = (
    Column("provider", 15),
    Column("env", 10),
    Column("status", 14),
    Column("reason", 10, grows=True),
)
_READY = "✓ ready"
_BROKEN = "✗ broken"
_ADDABLE = "+ can be added"
_NO_HARDWARE = "– no hardware"
_OTHER_SYSTEM = "– other system"
_ROW_ORDER = (_READY, _BROKEN, _ADDABLE, _NO_HARDWARE, _OTHER_SYSTEM)
_LEVELS = {_READY: "success", _BROKEN: "error", _ADDABLE: "primary"}  # The other rows are dim.
_READING_INTERVAL_SECONDS = 1.0
_SAMPLING_SECONDS = 0.8
_FIRST_SAMPLING_SECONDS = 0.1  # The first reading is short, so that the pane fills at once.
_BORDER_ROWS = 2


def _status_text(state: ProviderState) -> str:
    if state.status == "ready":
        return _READY
    if state.status == "broken":
        return _BROKEN
    if state.status == "missing":
        return _NO_HARDWARE if state.lacks_hardware else _ADDABLE
    return _OTHER_SYSTEM


def _provider_cells(state: ProviderState, is_auto_choice: bool) -> Cells:
    name = f"{state.name} ← auto" if is_auto_choice else state.name
    env = state.env if state.status in ("ready", "broken") else ""
    status = _status_text(state)
    reason = in_keys(state.reason, {})
    if status in _LEVELS:
        return [safe(name), safe(env), toned(status, _LEVELS[status]), safe(reason)]
    return [safe(text, "dim") for text in (name, env, status, reason)]


def _fix_line(provider: str, fix: str) -> Text:
    """Show a provider's fix. If that is the command that the key `a` runs, name the key instead."""
    text = in_keys(fix, {})
    for command in (f"gpux env add {provider}", f"gpux env add {provider} --force"):
        if text.endswith(command):
            text = text.removesuffix(command).rstrip(": ") + " press a to install it."
    return Text.assemble(("Fix: ", "bold"), safe(text.strip()))


class HardwarePane(Pane):
    DEFAULT_CSS = """
    HardwarePane {
        #machine { height: 6; max-height: 40%; }
        LongTable { height: 1fr; }
        #state { height: 5; }
    }
    HardwarePane.-tall #state { height: 7; }
    """
    SETTING_WORDS = {
        Setting.PYTHON: "the Python field (a)",
        Setting.PACKAGE: "the Packages field (a)",
    }
    BINDINGS = keys(
        ("a", "add", "Add env", "Build an environment, or register a Python"),
        ("r", "probe", "Probe", "Probe every provider again"),
        ("x", "remove", "Remove env", "Remove the selected row's environment"),
        ("l", "log", "Log", "Show what the selected provider printed"),
    )

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.machine_view = TextView(title="Machine", id="machine")
        self.table = LongTable("Providers", "Running a test model on each provider…")
        self.first = self.table
        self.state_view = TextView(title="Selected", id="state")
        self.states: list[ProviderState] = []  # One for each row of the table.
        self._has_probed_thoroughly = False

    def compose(self) -> ComposeResult:
        yield self.machine_view
        yield self.table
        yield self.state_view

    def on_mount(self) -> None:
        self._timer = self.set_interval(_READING_INTERVAL_SECONDS, self._start_reading, pause=True)

    def on_show(self) -> None:
        self._start_reading()
        self._timer.resume()
        self._probe_thoroughly()

    def on_hide(self) -> None:
        self._timer.pause()

    def _probe_thoroughly(self) -> None:
        """Ask for one thorough probe while this pane is shown, since it connects to other hosts."""
        if self._has_probed_thoroughly or not self.is_current:
            return
        if self.state.machine and self.state.machine.is_quick:
            self._has_probed_thoroughly = True
            self.send(ProbeRequested(thorough=True))

    def _start_reading(self) -> None:
        if "hardware" not in self.tasks.running:
            self.work("hardware", self._read_machine, self._show_reading)

    def _read_machine(self, _job: Job) -> tuple[Hardware, list[float]]:
        is_first = not self.machine_view.text
        loads = core_loads(_FIRST_SAMPLING_SECONDS if is_first else _SAMPLING_SECONDS)
        return read_hardware(), loads

    def _show_reading(self, reading: tuple[Hardware, list[float]]) -> None:
        hardware, loads = reading
        hosts = self.state.machine.hosts if self.state.machine else {}
        self.machine_view.show(partial(machine_lines, hardware, loads, hosts), keep_place=True)
        self.machine_view.styles.height = _BORDER_ROWS + self.machine_view.line_count

    @property
    def _selected(self) -> ProviderState | None:
        return self.states[self.table.cursor] if self.states else None

    def on_machine(self) -> None:
        machine = self.state.machine
        assert machine is not None
        auto_order = machine.auto_order()
        auto_choice = auto_order[0] if auto_order else None
        self.states = sorted(
            machine.states, key=lambda state: _ROW_ORDER.index(_status_text(state))
        )
        rows = [_provider_cells(state, state == auto_choice) for state in self.states]
        self.table.show_rows(_COLUMNS, rows)
        self._show_selected()
        self._probe_thoroughly()

    def on_long_table_highlighted(self) -> None:
        self._show_selected()

    def _show_selected(self) -> None:
        state = self._selected
        if state is None or self.state.machine is None:
            return
        title = PROVIDERS[state.name].title
        if state.host:
            title += f" on {state.host}"
        self.state_view.border_title = safe(title)
        lines = [self.advised(state.reason)]
        if state.fix:
            lines.append(_fix_line(state.name, state.fix))
        lines.append(safe(self.state.machine.auto_reason(), "dim"))
        self.state_view.show(lines)

    def fail(self, error: Exception) -> None:
        self.state_view.show([self.advised(explain(error), "error")])
        if self.state.machine is None:
            self.table.show_message("The probe failed. Press r to try again.")

    def action_probe(self) -> None:
        self.send(ProbeRequested(refresh=True, thorough=True))

    def action_add(self) -> None:
        state = self._selected
        suggested_name = state.name if state and state.fix else ""
        ask_and_add(self, suggested_name)

    def action_remove(self) -> None:
        if state := self._selected:
            self.attempt(partial(ask_and_remove, self), state.env)

    def action_log(self) -> None:
        if state := self._selected:
            log = state.log or "It printed nothing."
            self.app.push_screen(Notice(f"{state.name} in {state.env}", [log]))
