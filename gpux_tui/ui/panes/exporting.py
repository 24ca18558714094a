"""Asking where a pane's report goes, and writing it."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from textual.app import ComposeResult
from textual.widgets import Checkbox, Input, Label

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.reports.saving import ReportFile
from gpux_tui.ui.bars import safe
from gpux_tui.ui.dialogs import Dialog
from gpux_tui.ui.panes.pane import Pane

_USUAL_FORMATS = "A report as .html or .md, or the result as .json"


class _TickBox(Checkbox):
    """Textual's own box always has a cross in it, and tells its state by colour alone."""

    BUTTON_INNER = " "

    def on_checkbox_changed(self) -> None:
        self.BUTTON_INNER = "✓" if self.value else " "
        self.refresh()


class ExportForm(Dialog[ReportFile]):
    DEFAULT_CSS = "ExportForm Checkbox { background: $surface; }"

    def __init__(self, name: str, formats: str) -> None:
        super().__init__("Export")
        self._formats = formats
        self._path = Input(safe(name).plain, compact=True)
        self._private = _TickBox("Include data rows, typed input, paths and hosts", compact=True)

    def compose_body(self) -> ComposeResult:
        yield Label(self._formats)
        yield self._path
        yield self._private
        yield from self.buttons(["OK"])

    def _accept(self) -> None:
        path = path_in(Path.cwd(), self._path.value.strip())
        self.dismiss(ReportFile(path, self._private.value))

    def on_input_submitted(self) -> None:
        self._accept()

    def on_button_pressed(self) -> None:
        self._accept()


def dated_name(command: str) -> str:
    """Return a name that replaces no earlier report."""
    return f"{command}-{datetime.now():%Y%m%d-%H%M%S}.html"


def ask_and_export(
    pane: Pane,
    name: str,
    write: Callable[[ReportFile], None],
    fail: Callable[[Exception], None],
    formats: str = _USUAL_FORMATS,
) -> None:
    """Offer a file with this name, and pass the user's choice to `write`, on any thread."""

    def export(file: ReportFile) -> None:
        def tell_success(_: None) -> None:
            pane.tell(f"Wrote {file.path}.", "success")

        if file.suffix == ".html":  # Only its plots take long enough to hold up the screen.
            group = f"export {file.path}"
            pane.tasks.start(group, lambda _: write(file), tell_success, fail, "Drawing")
            return
        try:
            write(file)
        except (GpuxError, OSError) as error:
            fail(error)
        else:
            tell_success(None)

    pane.ask(ExportForm(name, formats), export)
