"""Dialogs. Escape closes any of them, and its answer is then None."""

import contextlib
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, OptionList

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import printable_lines
from gpux_tui.ui.bars import safe
from gpux_widgets.lines import TextView

T = TypeVar("T")
_MAX_FILES = 500
_MAX_NUMBER = 10**6
_NOTICE_WIDTH = 68  # A notice on an 80-column screen has room for at least this much text.


class Dialog(ModalScreen[T | None]):
    DEFAULT_CSS = """
    Dialog {
        align: center middle;
        & > Vertical {
            width: 90; max-width: 96%; height: auto; max-height: 92%; padding: 0 1;
            background: $surface; border: round $primary; border-title-style: bold;
            overflow-y: auto;
        }
        & Label { width: 100%; }
        & Input { background: $boost; margin-bottom: 1; }
        & OptionList { max-height: 12; background: $surface; }
        & Horizontal { height: 1; margin-top: 1; }
        & Button { margin-right: 2; }
    }
    """
    AUTO_FOCUS = "*"
    BINDINGS = [Binding("escape", "dismiss", "Close")]

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def compose_body(self) -> ComposeResult:
        """Yield the widgets that go inside the dialog's frame."""
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = safe(self._title)
            box.border_subtitle = "esc closes"
            yield from self.compose_body()

    def buttons(self, labels: Sequence[str]) -> ComposeResult:
        with Horizontal():
            for label in labels:
                yield Button(label, name=label, compact=True, variant="primary")


class Notice(Dialog[str]):
    """Shows text to read or copy. Its answer is the label of the button that was pressed."""

    DEFAULT_CSS = "Notice TextView { background: $surface; max-height: 72vh; }"
    AUTO_FOCUS = "Button"
    BINDINGS = [
        Binding("up", "scroll(-1)"),
        Binding("down", "scroll(1)"),
        Binding("pageup", "scroll(-12)"),
        Binding("pagedown", "scroll(12)"),
        Binding("left", "app.focus_previous"),
        Binding("right", "app.focus_next"),
    ]

    def __init__(
        self, title: str, lines: Sequence[Text | str], choices: Sequence[str] = ()
    ) -> None:
        super().__init__(title)
        paragraphs = [printable_lines(line) if isinstance(line, str) else line for line in lines]
        self.view = TextView(*paragraphs)
        wrapped_heights = [1 + len(line) // _NOTICE_WIDTH for line in self.view.text.split("\n")]
        self.view.styles.height = sum(wrapped_heights)
        self._choices = choices

    def compose_body(self) -> ComposeResult:
        yield self.view
        yield from self.buttons(self._choices or ("Close", "Copy"))

    def action_scroll(self, rows: int) -> None:
        self.view.scroll_relative(y=rows, animate=False)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.name == "Copy":
            self.app.copy_to_clipboard(self.view.text)
        self.dismiss(event.button.name)


@dataclass(frozen=True)
class Field:
    label: str
    value: str = ""
    hint: str = ""


def read_number(text: str, what: str, maximum: float = _MAX_NUMBER) -> float | None:
    """Read a positive number from a field, or return None if the field was left empty."""
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= maximum:
            return float(text)
    raise GpuxError(f'{what} cannot be "{text}".', f"Give a number above 0, up to {maximum:,}.")


def read_words(text: str) -> list[str]:
    """Split a field into words as a shell does, so that a word in quotes may hold spaces."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise GpuxError(f'Cannot read "{text}".', "Close its quotes.") from error


def written_pairs(values: Mapping[str, str]) -> str:
    """Write NAME=VALUE words, quoted so that `read_words` reads them back."""
    return shlex.join(f"{name}={value}" for name, value in values.items())


class Form(Dialog[list[str]]):
    """Shows text fields. Its answer is the text of each, in order."""

    def __init__(self, title: str, *fields: Field) -> None:
        super().__init__(title)
        self._fields = fields

    def compose_body(self) -> ComposeResult:
        for field in self._fields:
            yield Label(safe(field.label))
            yield Input(safe(field.value).plain, placeholder=field.hint, compact=True)
        yield from self.buttons(["OK"])

    def values(self) -> list[str]:
        return [field.value.strip() for field in self.query(Input)]

    def on_input_submitted(self) -> None:
        self.dismiss(self.values())

    def on_button_pressed(self) -> None:
        self.dismiss(self.values())


class Choice(Dialog[int]):
    """Shows a list of options. Its answer is the index of the chosen one."""

    def __init__(self, title: str, options: Sequence[str]) -> None:
        super().__init__(title)
        self._options = options

    def compose_body(self) -> ComposeResult:
        prompts = [safe(option) for option in self._options]
        yield OptionList(*prompts, compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class PathPicker(Dialog[str]):
    """Shows a field for a path, over a list of its completions. `names` are listed first."""

    BINDINGS = [Binding("down", "app.focus_next")]

    def __init__(
        self, title: str, suffixes: Sequence[str], names: Sequence[str] = (), start: str = ""
    ) -> None:
        super().__init__(title)
        self._suffixes = tuple(suffixes)
        self._names = names
        self._input = Input(
            start,
            placeholder="Type a path, or press ↓ and choose",
            compact=True,
            select_on_focus=False,
        )
        self._list = OptionList(compact=True)
        self._offered: list[str] = []

    def compose_body(self) -> ComposeResult:
        yield self._input
        yield self._list

    def on_mount(self) -> None:
        self._show_completions()

    def on_input_changed(self) -> None:
        self._show_completions()

    def _matching_entries(self, folder: str, prefix: str) -> list[str]:
        """Return the names of a folder's subfolders and suitable files that have the prefix."""
        names = []
        for entry in sorted(path_in(Path.cwd(), folder or ".").iterdir()):
            is_hidden = entry.name.startswith(".") and not prefix
            if is_hidden or not entry.name.startswith(prefix):
                continue
            if entry.is_dir():
                names.append(f"{entry.name}/")
            elif entry.name.lower().endswith(self._suffixes):
                names.append(entry.name)
        return names

    def _show_completions(self) -> None:
        typed = self._input.value.replace("\\", "/")
        prefix = typed.rpartition("/")[-1]
        folder = typed.removesuffix(prefix)
        try:
            entries = self._matching_entries(folder, prefix)[:_MAX_FILES]
        except (OSError, ValueError):
            entries = []
        if not prefix:
            entries.append("../")
        self._offered = [name for name in self._names if name.startswith(typed)]
        self._offered += [folder + entry for entry in entries]
        self._list.set_options(safe(offer.removeprefix(folder)) for offer in self._offered)
        self._list.highlighted = 0 if self._offered else None

    def _exists(self, typed: str) -> bool:
        if typed in self._names:
            return True
        # Path.exists raises for a name that is too long, where os.path.exists returns False.
        return bool(typed) and os.path.exists(path_in(Path.cwd(), typed))  # noqa: PTH110

    def on_input_submitted(self) -> None:
        typed = self._input.value.strip().strip("'\"")
        if self._exists(typed) or not self._offered:
            self.dismiss(typed or None)
        else:
            self._choose(self._offered[self._list.highlighted or 0])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._choose(self._offered[event.option_index])

    def _choose(self, chosen: str) -> None:
        if chosen.endswith("/"):
            self._input.value = chosen
            self._input.cursor_position = len(chosen)
        else:
            self.dismiss(chosen)
