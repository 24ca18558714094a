"""The editor for gpux.yml, with its problems and the reload log."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.text import plural
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.config.storage import read_text
from gpux_tui.project.location import Location
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import safe
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import EditorChanged, MeasuringToggled
from gpux_tui.ui.panes.editing.file_pane import FilePane
from gpux_tui.ui.panes.editing.problem_list import ProblemList
from gpux_tui.ui.panes.editing.reload_log import ReloadLog
from gpux_tui.ui.state import State
from gpux_widgets.editor import Mark
from gpux_widgets.frames import Vertical
from gpux_widgets.lines import Line, TextView
from gpux_widgets.table import LongTable

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.config.checks import Checked
    from gpux_tui.model.reading import Model
    from gpux_tui.project.watcher import Snapshot

_CHECK_DELAY_SECONDS = 0.03
_TYPING_DELAY_SECONDS = 0.15  # In a run of keys the check waits longer, to skip half-typed words.
_ROWS_VISIBLE_AT_TOP = 12


def _location_of(problem: Diagnostic) -> tuple[int, int]:
    """Return a problem's row and column as the editor counts them, from 0."""
    return problem.line - 1, problem.column - 1


def _mark_of(problem: Diagnostic) -> Mark:
    row, column = _location_of(problem)
    length = problem.end - problem.start
    return Mark(row, column, column + length, problem.severity)


def _runtime_row(lines: Sequence[str]) -> int:
    for row, line in enumerate(lines):
        if line.startswith("runtime:"):
            return row
    return 0


class ConfigPane(FilePane):
    DEFAULT_CSS = """
    ConfigPane {
        #writing { height: 1fr; }
        MarkedEditor { height: 1fr; }
        #conflict { display: none; background: $warning 30%; }
        #help { height: 2; }
        #reports { height: auto; }
        LongTable { height: 3; max-height: 5; }
        #log { height: 4; display: none; }
    }
    ConfigPane.-reloaded, ConfigPane.-pinned, ConfigPane.-wide { #log { display: block; } }
    ConfigPane.-conflict #conflict { display: block; }
    ConfigPane.-pinned, ConfigPane.-wide { LongTable { max-height: 50%; } #log { height: 1fr; } }
    ConfigPane.-wide {
        layout: horizontal;
        #reports { width: 40%; height: 1fr; }
    }
    ConfigPane.-pinned {
        layout: vertical;
        #help { height: 3; }
        #reports { width: 1fr; height: 30%; }
    }
    """
    BINDINGS = keys(
        ("ctrl+f", "fix", "Fix", "Apply the quick fix nearest the cursor"),
        ("f8", "next_problem", "Next problem", "Go to the next problem"),
        ("ctrl+g", "fill", "Fill inputs and outputs", "Fill inputs and outputs from the model"),
    )
    BINDINGS += keys(
        ("ctrl+r", "resolve", "Compare", "Compare unsaved edits with the file, and choose"),
        (
            "ctrl+t",
            "toggle_measuring",
            "Reload bench",
            "Turn the benchmark after each reload on or off",
        ),
        show=False,
    )

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background, self._complete)
        self.conflict_line = Line("conflict")
        self.help_view = TextView(id="help")
        self.help_view.can_focus = False
        self.problems = ProblemList(self.advice)
        self.log_view = ReloadLog(self.advice, id="log")
        self.checked: Checked | None = None
        self._is_file_deleted = False
        self._last_edit_time = 0.0

    def compose(self) -> ComposeResult:
        yield Vertical(self.conflict_line, self.editor, self.help_view, id="writing")
        yield Vertical(self.problems, self.log_view, id="reports")

    def on_mount(self) -> None:
        self.conflict_line.show(
            Text(" The file changed under your edits. Press ctrl+r to compare them.", "bold")
        )
        self._check_timer = self.set_timer(_CHECK_DELAY_SECONDS, pause=True)

    def pin(self, pinned: bool) -> None:
        """Switch to or from the narrow layout that goes beside another pane."""
        if pinned != self.has_class("-pinned"):
            # Only the boxes whose size changes get new styles, since the editor has many.
            self.set_class(pinned, "-pinned", update=False)
            self.app.stylesheet.update_nodes([self, *self.query("#reports, #help")])

    def is_wide(self, width: int) -> bool:
        """Go by the screen's width, so that pinning the pane changes one class and not two."""
        return super().is_wide(self.app.size.width)

    def on_resize(self, event: events.Resize) -> None:
        if self._diagnostics:
            self.call_after_refresh(self.problems.rewrap)

    @property
    def _diagnostics(self) -> list[Diagnostic]:
        return self.checked.diagnostics if self.checked else []

    @property
    def file_status(self) -> tuple[str, str]:
        """The text that the status line shows about the file, and the level of that text."""
        if self.has_conflict:
            return "≠ changed on disk", "warning"
        if self.unsaved:
            return "* unsaved", "warning"
        if self.state.opening.location.is_bare:
            return "not saved yet", "primary"
        if self._is_file_deleted:
            return "✗ deleted; ^s restores it", "error"
        if self.checked and self.checked.errors:
            return f"✗ {plural(len(self.checked.errors), 'error')}", "error"
        return "✓ saved", "success"

    def _show_opening(self, location: Location) -> None:
        self.editor.border_title = safe(location.config_path.name)
        self.problems.show_reading()

    def preview(self, location: Location) -> None:
        """Show the file as it is, before anything that could check it has been imported."""
        self._show_opening(location)
        with contextlib.suppress(GpuxError, OSError):
            self.editor.load_text(read_text(location.config_path))

    def reset(self) -> None:
        super().reset()
        self.checked = None
        self._is_file_deleted = False
        self.editor.set_marks([])
        self.help_view.show([])
        location = self.state.opening.location
        self._show_opening(location)
        if not location.is_bare:  # The text is shown at once, while the model is still being read.
            with contextlib.suppress(GpuxError, OSError):
                self._take_text(read_text(location.config_path))

    def take(self, state: State, before: State | None) -> None:
        super().take(state, before)
        if before and state.snapshot and state.snapshot is not before.snapshot:
            self._take_snapshot(state.snapshot)
        if before is None or state.reloads is not before.reloads:
            self.log_view.show_reloads(state.reloads)
            # On a small screen, the log takes room only once it has more than the opening to show.
            self.set_class(len(state.reloads) > 1, "-reloaded")

    def _take_snapshot(self, snapshot: Snapshot) -> None:
        """Follow the file. If it cannot be read, the editor keeps its text, ready to be saved."""
        self._is_file_deleted = self.has_text and isinstance(snapshot.error, MissingFile)
        if not snapshot.error:
            self._take_text(snapshot.checked.text)
        elif not self.has_text:
            self._show_checked(snapshot.checked)

    def _take_text(self, text: str) -> None:
        is_first = not self.has_text
        self.follow_file(text)
        if is_first:
            self.call_after_refresh(self._scroll_to_settings)
        self._check()

    def _scroll_to_settings(self) -> None:
        """Scroll past a long list of inputs, to the keys that people change."""
        row = _runtime_row(self.editor.document.lines)
        if row > _ROWS_VISIBLE_AT_TOP and self.editor.cursor_location == (0, 0):
            self.editor.move_cursor((row, 0))
            self.editor.scroll_to(y=row, animate=False, immediate=True)

    def on_machine(self) -> None:
        self._check()

    def on_text_area_changed(self) -> None:
        if not self.has_text:  # The editor was only cleared, or shows the preview.
            return
        now = time.monotonic()
        is_typing = now - self._last_edit_time < 2 * _TYPING_DELAY_SECONDS
        self._last_edit_time = now
        delay = _TYPING_DELAY_SECONDS if is_typing else _CHECK_DELAY_SECONDS
        self._check_timer.stop()
        self._check_timer = self.set_timer(delay, self._check)
        self.send(EditorChanged())

    def _prepare_check(self) -> Callable[[], Checked]:
        """Return a function that checks the text as it is now, and can run on any thread."""
        from gpux_tui.config.checks import check_config

        opening = self.state.opening
        return partial(
            check_config,
            self.editor.text,
            opening.location.folder,
            self.state.machine,
            opening.read_model,
        )

    def _check(self) -> None:
        if self.has_text:
            check = self._prepare_check()
            self.work("check", lambda _: check(), self._show_checked)

    def _check_now(self) -> Checked:
        check = self._prepare_check()
        return check()

    def _show_checked(self, checked: Checked) -> None:
        has_changed = self.checked is None or checked.diagnostics != self.checked.diagnostics
        self.checked = checked
        self.editor.set_marks([_mark_of(problem) for problem in checked.diagnostics])
        if has_changed:
            self.problems.show_problems(checked.diagnostics)
        self._show_help()
        self.send(EditorChanged())

    def _show_help(self) -> None:
        """Show the quick fix for the cursor's line, or else the meaning of its key."""
        from gpux_tui.config.completion import help_at

        row, _ = self.editor.cursor_location
        for problem in self._diagnostics:
            if problem.fix and problem.line == row + 1:
                self.help_view.show([safe(f"ctrl+f: {problem.fix.title}", "bold")])
                return
        self.help_view.show([safe(help_at(self.editor.document.lines, row), "dim")])

    def on_text_area_selection_changed(self) -> None:
        if self.has_text:
            self._show_help()

    def _model_for_completion(self) -> Model | None:
        """Return the model that the edited text names, or else the one in the saved config."""
        if self.checked and self.checked.model:
            return self.checked.model
        return self.state.project.model if self.state.project else None

    def _complete(self, row: int, column: int) -> tuple[int, Sequence[tuple[str, str]]]:
        from gpux_tui.config.completion import completions_at

        lines = self.editor.document.lines
        model = self._model_for_completion()
        completions = completions_at(lines, row, column, model, self.state.machine)
        return completions.typed, completions.choices

    def on_long_table_selected(self, event: LongTable.Selected) -> None:
        self._go_to(self.problems.problem_at(event.index))

    def _go_to(self, problem: Diagnostic) -> None:
        self.editor.move_cursor(_location_of(problem), center=True)
        self.editor.focus()

    def action_next_problem(self) -> None:
        cursor = self.editor.cursor_location
        later = [problem for problem in self._diagnostics if _location_of(problem) > cursor]
        if later:
            self._go_to(later[0])
        elif self._diagnostics:
            self._go_to(self._diagnostics[0])

    def _line_in_focus(self) -> int:
        """Return the line, counted from 1, of the selected problem or of the editor's cursor."""
        if self.problems.has_focus and self._diagnostics:
            return self.problems.problem_at(self.problems.cursor).line
        row, _ = self.editor.cursor_location
        return row + 1

    def action_fix(self) -> None:
        from gpux_tui.config.templates import apply_fix

        checked = self._check_now()  # A fix goes by offsets, which an older check may have wrong.
        fixable = [problem for problem in checked.diagnostics if problem.fix]
        if not fixable:
            self.tell("No problem has a quick fix.")
            return

        def fix(problem: Diagnostic) -> None:
            self.editor.change_to(apply_fix(checked, problem))

        line = self._line_in_focus()
        nearest = min(fixable, key=lambda problem: abs(problem.line - line))
        self.attempt(fix, nearest)

    def action_fill(self) -> None:
        from gpux_tui.config.templates import fill_ports

        def fill(checked: Checked) -> None:
            self.editor.change_to(fill_ports(checked))

        self.attempt(fill, self._check_now())

    def action_toggle_measuring(self) -> None:
        self.send(MeasuringToggled())
