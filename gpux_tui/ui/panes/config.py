"""The editor for gpux.yml, with its problems and the reload log."""

from __future__ import annotations

import contextlib
import difflib
import textwrap
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.text import plural, printable
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.project.location import Location
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import EditorChanged, MeasuringToggled
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.state import State
from gpux_widgets.editor import SIGNS, Mark, MarkedEditor
from gpux_widgets.frames import Vertical
from gpux_widgets.lines import Line, TextView
from gpux_widgets.table import Column, LongTable

if TYPE_CHECKING:  # this is on screen before the core is imported
    from gpux_tui.config.checks import Checked
    from gpux_tui.project.watcher import Snapshot

_PAUSE_SECONDS = 0.03
_TYPING_SECONDS = 0.15  # the pause within a run of keys, so that half a word is not checked
_MOST_LISTED = 200
_ROWS_AT_TOP = 12
_LEVELS = {"error": "error", "warning": "warning", "info": "primary"}
_COLUMNS = (Column("", 8), Column("", 10, grows=True))
_MINE, _THEIRS = "Save my edits", "Use the file (undo restores my edits)"


class ConfigPane(Pane):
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

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.first = self.editor = MarkedEditor(language="yaml", completer=self._complete)
        self.conflict_line = Line("conflict")
        self.help_view = TextView(id="help")
        self.help_view.can_focus = False
        self.problems = LongTable("Problems")
        self.log_view = TextView(title="Reloads", id="log")
        self.checked: Checked | None = None
        self._listed: list[Diagnostic] = []  # one for each row of the list
        self._base: str | None = None  # the file's text that the edits began from
        self._on_disk: str | None = None
        self._is_gone = False
        self._last_edit = 0.0

    def compose(self) -> ComposeResult:
        with Vertical(id="writing"):
            yield from (self.conflict_line, self.editor, self.help_view)
        with Vertical(id="reports"):
            yield from (self.problems, self.log_view)

    def on_mount(self) -> None:
        self.conflict_line.show(
            Text(" The file changed under your edits. Press ctrl+r to compare them.", "bold")
        )
        self._pause = self.set_timer(_PAUSE_SECONDS, pause=True)

    @property
    def unsaved(self) -> bool:
        return self.editor.text != (self._base or "")

    @property
    def file_state(self) -> tuple[str, str]:
        """For the status line, with its tone."""
        if self.has_class("-conflict"):
            return "≠ changed on disk", "warning"
        if self.unsaved:
            return "* unsaved", "warning"
        if self.state.opening.location.is_bare:
            return "not saved yet", "primary"
        if self._is_gone:
            return "✗ deleted; ^s restores it", "error"
        if self.checked and self.checked.errors:
            return f"✗ {plural(len(self.checked.errors), 'error')}", "error"
        return "✓ saved", "success"

    def take(self, state: State, before: State | None) -> None:
        super().take(state, before)
        if before and state.snapshot and state.snapshot is not before.snapshot:
            self._take_snapshot(state.snapshot)
        if before is None or state.reloads is not before.reloads:
            self._show_log()

    def _show_opening(self, location: Location) -> None:
        self.editor.border_title = safe(location.config_path.name)
        self.problems.show_message("Reading…")

    def preview(self, location: Location) -> None:
        """The file as it is, before anything that could check it has been imported."""
        self._show_opening(location)
        with contextlib.suppress(GpuxError, OSError):
            self.editor.load_text(read_text(location.config_path))

    def reset(self) -> None:
        self._base = self._on_disk = self.checked = None
        self.editor.load_text("")
        self.editor.read_only = True
        location = self.state.opening.location
        self._show_opening(location)
        self.problems.border_subtitle, self._listed, self._is_gone = "", [], False
        self.editor.set_marks([])
        self.help_view.show([])
        self.remove_class("-conflict")
        if not location.is_bare:  # the text is there at once, while the model is still being read
            with contextlib.suppress(GpuxError, OSError):
                self._take_text(read_text(location.config_path))

    def _take_snapshot(self, snapshot: Snapshot) -> None:
        self._is_gone = isinstance(snapshot.error, MissingFile) and self._base is not None
        if snapshot.error:  # the text stays, and saving it brings the file back
            if self._base is None:
                self._show_checked(snapshot.checked)
            return
        self._take_text(snapshot.checked.text)

    def _take_text(self, text: str) -> None:
        """Follow the file, unless there are unsaved edits: then both are kept."""
        self._on_disk = text
        if self._base is None:
            self.editor.load_text(text)
            self.editor.read_only = False
            self.call_after_refresh(self._show_settings)
        elif not self.unsaved:
            self.editor.change_to(text)
        if self.editor.text.replace("\r\n", "\n") == text or self._base is None:
            self._base = self.editor.text
        self._show_conflict()
        self._check()

    def _show_settings(self) -> None:
        """Scroll past a long list of inputs, to the keys that people change."""
        rows = (
            n for n, line in enumerate(self.editor.document.lines) if line.startswith("runtime:")
        )
        if (row := next(rows, 0)) > _ROWS_AT_TOP and self.editor.cursor_location == (0, 0):
            self.editor.move_cursor((row, 0))
            self.editor.scroll_to(y=row, animate=False, immediate=True)

    def on_machine(self) -> None:
        self._check()

    def _show_conflict(self) -> None:
        self.set_class(self._on_disk not in (None, self._base), "-conflict")
        self.send(EditorChanged())

    def on_text_area_changed(self) -> None:
        if self._base is None:  # it was only loaded
            return
        self._pause.stop()
        now, before = time.monotonic(), self._last_edit
        pause = _TYPING_SECONDS if now - before < 2 * _TYPING_SECONDS else _PAUSE_SECONDS
        self._pause, self._last_edit = self.set_timer(pause, self._check), now
        self.send(EditorChanged())

    def _checker(self) -> Callable[[], Checked]:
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
        if self._base is not None:
            check = self._checker()
            self.work("check", lambda _: check(), self._show_checked)

    def _show_checked(self, checked: Checked) -> None:
        found, is_first = checked.diagnostics, self.checked is None
        has_changed, self.checked = is_first or found != self._diagnostics, checked
        self.editor.set_marks(
            [
                Mark(p.line - 1, p.column - 1, p.column - 1 + p.end - p.start, p.severity)
                for p in found
            ]
        )

        if has_changed:
            self._list_problems()
        self._show_help()
        self.send(EditorChanged())

    def _list_problems(self) -> None:
        """A long message takes several rows, since its remedy is at its end."""
        width = max(self.problems.size.width - _COLUMNS[0].width - 4, 20)
        self._listed, rows = [], []
        for problem in self._diagnostics[:_MOST_LISTED]:
            place = f"{SIGNS[problem.severity]} {problem.line}:{problem.column}"
            for number, line in enumerate(
                textwrap.wrap(printable(self.advice(problem.message)), width)
            ):
                self._listed.append(problem)
                rows.append(["" if number else toned(place, _LEVELS[problem.severity]), line])
        count = len(self._diagnostics)
        self.problems.border_subtitle = f"{count:,}" if count > 1 else ""
        self.problems.placeholder = "No problems."
        self.problems.styles.height = 2 + max(len(rows), 1)
        self.problems.show_rows(_COLUMNS, rows)

    def pin(self, pinned: bool) -> None:
        """Only the boxes whose size changes get new styles, since the editor's are many."""
        if pinned != self.has_class("-pinned"):
            self.set_class(pinned, "-pinned", update=False)
            self.app.stylesheet.update_nodes([self, *self.query("#reports, #help")])

    def is_wide(self, width: int) -> bool:
        """By the screen, so that pinning it changes one class and not two."""
        return super().is_wide(self.app.size.width)

    def on_resize(self, event: events.Resize) -> None:
        if self._diagnostics:
            self.call_after_refresh(self._list_problems)

    @property
    def _diagnostics(self) -> list[Diagnostic]:
        return self.checked.diagnostics if self.checked else []

    def _show_help(self) -> None:
        """The quick fix for the cursor's line, else the meaning of its key."""
        from gpux_tui.config.completion import help_at

        row = self.editor.cursor_location[0]
        fixes = [
            safe(f"ctrl+f: {p.fix.title}", "bold")
            for p in self._diagnostics
            if p.fix and p.line == row + 1
        ]
        self.help_view.show(fixes[:1] or [safe(help_at(self.editor.document.lines, row), "dim")])

    def on_text_area_selection_changed(self) -> None:
        if self._base is not None:
            self._show_help()

    def on_long_table_selected(self, event: LongTable.Selected) -> None:
        self._go_to(self._listed[event.index])

    def _go_to(self, problem: Diagnostic) -> None:
        self.editor.move_cursor((problem.line - 1, problem.column - 1), center=True)
        self.editor.focus()

    def _show_log(self) -> None:
        lines = []
        for event in self.state.reloads:
            lines.append(Text.assemble((event.time, "dim"), " ", toned(event.change, event.level)))
            if event.effect:
                lines.append(Text.assemble("  ", self.advised(event.effect, event.level)))
        self.log_view.show(lines)
        # On a small screen the log takes its rows only once it has news.
        self.set_class(len(self.state.reloads) > 1, "-reloaded")

    def _complete(self, row: int, column: int) -> tuple[int, Sequence[tuple[str, str]]]:
        from gpux_tui.config.completion import completions_at

        typed, saved = self.checked, self.state.project
        model = (typed.model if typed else None) or (saved.model if saved else None)
        found = completions_at(self.editor.document.lines, row, column, model, self.state.machine)
        return found.typed, found.choices

    def action_next_problem(self) -> None:
        row, column = self.editor.cursor_location
        later = [p for p in self._diagnostics if (p.line - 1, p.column - 1) > (row, column)]
        for problem in (later or self._diagnostics)[:1]:
            self._go_to(problem)

    def action_fix(self) -> None:
        from gpux_tui.config.templates import apply_fix

        checked = self._checker()()  # afresh, since a fix goes by offsets in the text
        line = self.editor.cursor_location[0] + 1
        if self.problems.has_focus and self._diagnostics:
            line = self._listed[self.problems.cursor].line
        fixable = [problem for problem in checked.diagnostics if problem.fix]
        if problem := min(fixable, key=lambda each: abs(each.line - line), default=None):
            self.attempt(lambda each: self.editor.change_to(apply_fix(checked, each)), problem)
        else:
            self.tell("No problem has a quick fix.")

    def action_fill(self) -> None:
        from gpux_tui.config.templates import fill_ports

        self.attempt(lambda checked: self.editor.change_to(fill_ports(checked)), self._checker()())

    def action_toggle_measuring(self) -> None:
        self.send(MeasuringToggled())

    def rewrite(self, change: Callable[[str], str], what: str) -> None:
        """Make an edit, and save unless that would save the user's edits too."""
        had_edits = self.unsaved
        self.editor.change_to(change(self.editor.text))
        if had_edits:
            self.tell(f"{what} is in the editor, with your unsaved edits. Press ctrl+s to save.")
        elif self.save():
            self.tell(f"{what} is saved in gpux.yml. Press 6, then s, to serve it.", "success")

    def save(self, overwrite: bool = False) -> bool:
        path = self.state.opening.location.config_path
        try:
            if self._base is None:
                raise GpuxError("There is nothing to save yet.")
            if (
                not overwrite
                and path.exists()
                and (now := read_text(path)) not in (self._base, self.editor.text)
            ):
                self._on_disk = now
                self._show_conflict()
                self.action_resolve()
                return False
            save_text(path, self.editor.text)
        except (GpuxError, OSError) as error:
            self.fail(error)
            return False
        self._base = self._on_disk = self.editor.text
        self._show_conflict()
        self.tell(f"Saved {path}.", "success")
        return True

    def action_resolve(self) -> None:
        theirs = self._on_disk or ""
        difference = difflib.unified_diff(
            theirs.splitlines(),
            self.editor.text.splitlines(),
            "the file",
            "your edits",
            lineterm="",
        )
        lines = [
            toned(line, {"+": "success", "-": "error"}.get(line[:1], "")) for line in difference
        ]

        def choose(choice: str) -> None:
            if choice == _MINE:
                self.save(overwrite=True)
            elif choice == _THEIRS:
                self.editor.change_to(theirs)
                self._base = theirs
                self._show_conflict()

        self.ask(
            Notice(
                "The file and your edits",
                lines or ["They are the same."],
                ["Decide later", _MINE, _THEIRS],
            ),
            choose,
        )

    def after_saving(self, go_on: Callable[[], object]) -> None:
        """Go on, asking first about unsaved edits."""

        def choose(choice: str) -> None:
            if choice == "Discard" or (choice == "Save" and self.save()):
                go_on()

        if not self.unsaved:
            go_on()
        elif not isinstance(self.app.screen, _Unsaved):
            self.ask(
                _Unsaved(
                    "Unsaved edits",
                    ["The config has unsaved edits."],
                    ["Save", "Discard", "Cancel"],
                ),
                choose,
            )


class _Unsaved(Notice):
    """A class of its own, so that a second ctrl+q does not ask twice."""
