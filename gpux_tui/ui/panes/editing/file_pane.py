"""Keeping an editor and gpux.yml in step: following the file, saving it, and conflicts."""

import difflib
from collections.abc import Callable

from rich.text import Text

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import toned
from gpux_tui.ui.dialogs import Notice
from gpux_tui.ui.messages import EditorChanged
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.editor import Completer, MarkedEditor

_KEEP_EDITS = "Save my edits"
_USE_FILE = "Use the file (undo restores my edits)"
_DIFF_LEVELS = {"+": "success", "-": "error"}


class _UnsavedNotice(Notice):
    """Asks about unsaved edits. It has its own class so that a second ctrl+q can see it is open."""

    def __init__(self) -> None:
        choices = ["Save", "Discard", "Cancel"]
        super().__init__("Unsaved edits", ["The config has unsaved edits."], choices)


def _diff_lines(file_text: str, edited_text: str) -> list[Text]:
    diff = difflib.unified_diff(
        file_text.splitlines(), edited_text.splitlines(), "the file", "your edits", lineterm=""
    )
    return [toned(line, _DIFF_LEVELS.get(line[:1], "")) for line in diff]


class FilePane(Pane):
    """A pane whose editor follows the config's file, and never loses either side's changes."""

    def __init__(self, background: BackgroundJobs, completer: Completer) -> None:
        super().__init__(background)
        self.editor = MarkedEditor(language="yaml", completer=completer)
        self.first = self.editor
        self._base_text: str | None = None  # The file's text that the edits began from.
        self._disk_text: str | None = None  # The file's text when it was last read.

    @property
    def has_text(self) -> bool:
        """Return whether the file has been read into the editor."""
        return self._base_text is not None

    @property
    def unsaved(self) -> bool:
        return self.editor.text != (self._base_text or "")

    @property
    def has_conflict(self) -> bool:
        """Return whether the file has changed under unsaved edits."""
        return self._disk_text is not None and self._disk_text != self._base_text

    def reset(self) -> None:
        self._base_text = None
        self._disk_text = None
        self.editor.load_text("")
        self.editor.read_only = True
        self.remove_class("-conflict")

    def follow_file(self, text: str) -> None:
        """Show the file's new text, unless there are unsaved edits: then both are kept."""
        self._disk_text = text
        if not self.has_text:
            self.editor.load_text(text)
            self.editor.read_only = False
            self._base_text = self.editor.text
        elif not self.unsaved:
            self.editor.change_to(text)
        if self.editor.text.replace("\r\n", "\n") == text:
            self._base_text = self.editor.text
        self._show_conflict()

    def _show_conflict(self) -> None:
        self.set_class(self.has_conflict, "-conflict")
        self.send(EditorChanged())

    def save(self, overwrite: bool = False) -> bool:
        """Save the editor's text, and return whether it was saved.

        If the file has changed under the edits, ask what to do, unless `overwrite` is set.
        """
        path = self.state.opening.location.config_path
        try:
            if not self.has_text:
                raise GpuxError("There is nothing to save yet.")
            if path.exists() and not overwrite:
                disk_text = read_text(path)
                if disk_text not in (self._base_text, self.editor.text):
                    self._disk_text = disk_text
                    self._show_conflict()
                    self.action_resolve()
                    return False
            save_text(path, self.editor.text)
        except (GpuxError, OSError) as error:
            self.fail(error)
            return False
        self._base_text = self.editor.text
        self._disk_text = self.editor.text
        self._show_conflict()
        self.tell(f"Saved {path}.", "success")
        return True

    def rewrite(self, change: Callable[[str], str], what: str) -> None:
        """Make an edit, and save unless that would save the user's edits too."""
        had_edits = self.unsaved
        self.editor.change_to(change(self.editor.text))
        if had_edits:
            self.tell(f"{what} is in the editor, with your unsaved edits. Press ctrl+s to save.")
        elif self.save():
            self.tell(f"{what} is saved in gpux.yml. Press 6, then s, to serve it.", "success")

    def action_resolve(self) -> None:
        """Show how the edits differ from the file, and let the user keep one or the other."""
        disk_text = self._disk_text or ""

        def choose(choice: str) -> None:
            if choice == _KEEP_EDITS:
                self.save(overwrite=True)
            elif choice == _USE_FILE:
                self.editor.change_to(disk_text)
                self._base_text = disk_text
                self._show_conflict()

        lines = _diff_lines(disk_text, self.editor.text)
        choices = ["Decide later", _KEEP_EDITS, _USE_FILE]
        notice = Notice("The file and your edits", lines or ["They are the same."], choices)
        self.ask(notice, choose)

    def after_saving(self, proceed: Callable[[], object]) -> None:
        """Call `proceed` once any unsaved edits have been saved or discarded."""

        def choose(choice: str) -> None:
            if choice == "Discard":
                proceed()
            elif choice == "Save":
                is_saved = self.save()
                if is_saved:
                    proceed()

        if not self.unsaved:
            proceed()
        elif not isinstance(self.app.screen, _UnsavedNotice):
            self.ask(_UnsavedNotice(), choose)
