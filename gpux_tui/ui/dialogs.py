"""Dialogs. Escape closes each, with None."""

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
_MOST_FILES = 500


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

    def parts(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = safe(self._title), "esc closes"
            yield from self.parts()

    def buttons(self, labels: Sequence[str]) -> ComposeResult:
        with Horizontal():
            yield from (
                Button(label, name=label, compact=True, variant="primary") for label in labels
            )


class Notice(Dialog[str]):
    """Text to read or copy. With `choices`, it gives the one that is pressed."""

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
        self.view = TextView(
            *(printable_lines(each) if isinstance(each, str) else each for each in lines)
        )
        self.view.styles.height = sum(1 + len(line) // 68 for line in self.view.text.split("\n"))
        self._choices = choices

    def parts(self) -> ComposeResult:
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


def read_number(text: str, what: str, most: float = 10**6) -> float | None:
    """A field's positive number, or None if it was left empty."""
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= most:
            return float(text)
    raise GpuxError(f'{what} cannot be "{text}".', f"Give a number above 0, up to {most:,}.")


def read_words(text: str) -> list[str]:
    """A field's words, of which any may be in quotes."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise GpuxError(f'Cannot read "{text}".', "Close its quotes.") from error


def written_pairs(named: Mapping[str, str]) -> str:
    """NAME=VALUE words, as `read_words` takes them."""
    return shlex.join(f"{name}={value}" for name, value in named.items())


class Form(Dialog[list[str]]):
    def __init__(self, title: str, *fields: Field) -> None:
        super().__init__(title)
        self._fields = fields

    def parts(self) -> ComposeResult:
        for field in self._fields:
            yield Label(safe(field.label))
            yield Input(safe(field.value).plain, placeholder=field.hint, compact=True)
        yield from self.buttons(["OK"])

    def values(self) -> list[str]:
        return [field.value.strip() for field in self.query(Input)]

    def on_input_submitted(self) -> None:
        self.dismiss(self.values())

    on_button_pressed = on_input_submitted


class Choice(Dialog[int]):
    def __init__(self, title: str, options: Sequence[str]) -> None:
        super().__init__(title)
        self._options = options

    def parts(self) -> ComposeResult:
        yield OptionList(*map(safe, self._options), compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class PathPicker(Dialog[str]):
    """A path to type, over a list of what it could become."""

    BINDINGS = [Binding("down", "app.focus_next")]

    def __init__(
        self, title: str, suffixes: Sequence[str], names: Sequence[str] = (), start: str = ""
    ) -> None:
        super().__init__(title)
        self._suffixes, self._names = tuple(suffixes), names
        self._input = Input(
            start,
            placeholder="Type a path, or press ↓ and choose",
            compact=True,
            select_on_focus=False,
        )
        self._list = OptionList(compact=True)
        self._offered: list[str] = []

    def parts(self) -> ComposeResult:
        yield from (self._input, self._list)

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self._input.value.replace("\\", "/")
        folder, slash, start = typed.rpartition("/")
        try:
            entries = sorted(path_in(Path.cwd(), folder + slash or ".").iterdir())
            names = [
                entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
                if entry.name.lower().endswith(self._suffixes) or entry.is_dir()
            ]
        except (OSError, ValueError):
            names = []
        files = [folder + slash + name for name in (*names[:_MOST_FILES], *["../"] * (not start))]
        self._offered = [name for name in self._names if name.startswith(typed)] + files
        self._list.set_options(safe(offer.removeprefix(folder + slash)) for offer in self._offered)
        self._list.highlighted = 0 if self._offered else None

    def on_input_submitted(self) -> None:
        typed = self._input.value.strip().strip("'\"")
        is_whole = typed in self._names or (typed and os.path.exists(path_in(Path.cwd(), typed)))  # noqa: PTH110
        if is_whole or not self._offered:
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
