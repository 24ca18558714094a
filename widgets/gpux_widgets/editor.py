"""A text area with marks in the gutter and under the text, and a list of completions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.strip import Strip
from textual.widgets import TextArea

from gpux_widgets.drawing import to_strip

# A completer takes the cursor's row and column. It returns how many typed characters a choice
# replaces, and each choice with a note.
Completer = Callable[[int, int], tuple[int, Sequence[tuple[str, str]]]]
SIGNS = {"error": "✗", "warning": "!", "info": "i"}  # The most severe is first.
_MAX_CHOICES_SHOWN = 7
_POPUP_WIDTH = 46
_CHOICE_WIDTH = 16
_POPUP_KEYS = ("up", "down", "tab", "escape")
_CONTROL_CODES = (*range(9), *range(11, 32), *range(127, 160))  # Tab and newline are harmless.
_HIDE_CONTROLS = dict.fromkeys(_CONTROL_CODES, "�")


@dataclass(frozen=True)
class Mark:
    row: int
    start: int
    end: int
    severity: str


def _common_prefix_length(first: str, second: str) -> int:
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))


def _row_and_column(text: str, offset: int) -> tuple[int, int]:
    line_start = text.rfind("\n", 0, offset) + 1
    return text.count("\n", 0, offset), offset - line_start


class MarkedEditor(TextArea):
    DEFAULT_CSS = """
    MarkedEditor {
        scrollbar-size: 0 1;
        & > .marked-editor--error { color: $text-error; }
        & > .marked-editor--warning { color: $text-warning; }
        & > .marked-editor--info { color: $text-primary; }
        & > .marked-editor--choice { background: $panel; color: $foreground; }
        & > .marked-editor--chosen { background: $primary 50%; color: $foreground; }
    }
    """
    COMPONENT_CLASSES = {f"marked-editor--{name}" for name in (*SIGNS, "choice", "chosen")}
    BINDINGS = [
        Binding(
            "ctrl+space,ctrl+@",
            "complete",
            "Complete",
            key_display="^space",
            tooltip="List completions; Tab takes one",
        )
    ]

    def __init__(
        self, text: str = "", language: str | None = None, completer: Completer | None = None
    ) -> None:
        self.marks: dict[int, list[Mark]] = {}
        self.choices: Sequence[tuple[str, str]] = ()
        super().__init__(
            text, language=language, show_line_numbers=True, soft_wrap=False, tab_behavior="indent"
        )
        self.indent_width = 2
        self.cursor_blink = False  # An idle editor then draws nothing.
        self._completer = completer
        self._typed_length = 0
        self._chosen_index = 0
        self._offered_at = (0, 0)

    def on_mount(self) -> None:
        self.watch(self.app, "theme", self._follow_theme)

    def on_resize(self) -> None:
        if self.has_focus:  # Another widget may have taken the cursor's row.
            self.call_after_refresh(self.scroll_cursor_visible)

    def _follow_theme(self) -> None:
        self.theme = "css" if self.app.current_theme.dark else "github_light"

    def set_marks(self, marks: Sequence[Mark]) -> None:
        old_marks = self.marks
        self.marks = {}
        for mark in sorted(marks, key=lambda mark: list(SIGNS).index(mark.severity)):
            self.marks.setdefault(mark.row, []).append(mark)
        if self.marks != old_marks:
            self.notify_style_update()  # This empties the cache of drawn lines.
            self.refresh()

    def change_to(self, text: str) -> None:
        """Replace the text in one step that can be undone, without moving the cursor."""
        old = self.text
        if text == old:
            return
        prefix = _common_prefix_length(old, text)
        suffix = _common_prefix_length(old[prefix:][::-1], text[prefix:][::-1])
        start = _row_and_column(old, prefix)
        end = _row_and_column(old, len(old) - suffix)
        self.history.checkpoint()
        self.replace(text[prefix : len(text) - suffix], start, end)
        self.history.checkpoint()

    def action_complete(self) -> None:
        if self._completer is None:
            return
        was_open = bool(self.choices)
        self._offered_at = self.cursor_location
        self._chosen_index = 0
        self._typed_length, self.choices = self._completer(*self.cursor_location)
        if self.choices or was_open:
            self.refresh()

    def _close_choices(self) -> None:
        if self.choices:
            self.choices = ()
            self.refresh()

    def on_blur(self) -> None:
        self._close_choices()

    def on_text_area_selection_changed(self) -> None:
        if self.cursor_location != self._offered_at:
            self._close_choices()

    def _handle_popup_key(self, key: str) -> None:
        if key == "escape":
            self._close_choices()
        elif key == "tab":
            self._accept_choice()
        else:
            step = 1 if key == "down" else -1
            self._chosen_index = (self._chosen_index + step) % len(self.choices)
            self.refresh()

    def _accept_choice(self) -> None:
        text, _ = self.choices[self._chosen_index]
        self._close_choices()
        row, column = self.cursor_location
        word_start = (row, column - self._typed_length)
        self.history.checkpoint()
        self.replace(text, word_start, (row, column), maintain_selection_offset=False)
        if text.endswith(" "):  # It was a key, so its values are offered next.
            self.action_complete()

    def _break_line(self) -> None:
        """Start a new line at the same indentation, or one level deeper after a colon."""
        row, column = min(self.selection)
        before = self.document.get_line(row)[:column]
        indent = len(before) - len(before.lstrip(" "))
        if before.rstrip().endswith(":"):
            indent += self.indent_width
        self.replace("\n" + " " * indent, *self.selection, maintain_selection_offset=False)

    async def _on_key(self, event: events.Key) -> None:
        if self.choices and event.key in _POPUP_KEYS:
            self._handle_popup_key(event.key)
        elif event.key == "enter":
            self._break_line()
        elif event.is_printable and event.character:
            await super()._on_key(event)
            if event.character.isalnum() or event.character == "_":
                self.action_complete()
            else:
                self._close_choices()
        else:
            return
        event.stop()
        event.prevent_default()

    def _colour(self, severity: str) -> Style:
        return Style(color=self.get_component_rich_style(f"marked-editor--{severity}").color)

    def get_line(self, line_index: int) -> Text:
        plain = self.document.get_line(line_index).translate(_HIDE_CONTROLS)
        line = Text(plain, end="", no_wrap=True)
        for mark in self.marks.get(line_index, ()):
            style = self._colour(mark.severity) + Style(underline=True)
            line.stylize(style, mark.start, max(mark.end, mark.start + 1))
        return line

    def _overlay(self, strip: Strip, x: int, text: Text, width: int, style: Style | None) -> Strip:
        left = strip.crop(0, x)
        right = strip.crop(x + width, strip.cell_length)
        return Strip.join([left, to_strip(self, text, width, style), right])

    def _choice_index_at(self, y: int) -> int | None:
        """Return the index of the choice on a line of the screen, or None outside the popup."""
        height = min(len(self.choices), _MAX_CHOICES_SHOWN)
        cursor_y = self._offered_at[0] - self.scroll_offset.y
        fits_below = cursor_y + height < self.size.height
        fits_above = cursor_y >= height
        top = cursor_y - height if fits_above and not fits_below else cursor_y + 1
        if not top <= y < top + height:
            return None
        first_shown = max(self._chosen_index - height + 1, 0)
        return first_shown + y - top

    def _overlay_choice(self, strip: Strip, index: int) -> Strip:
        if index == self._chosen_index:
            pointer = "▸"
            style = self.get_component_rich_style("marked-editor--chosen")
        else:
            pointer = " "
            style = self.get_component_rich_style("marked-editor--choice")
        text, note = self.choices[index]
        entry = Text.assemble(pointer, text.ljust(_CHOICE_WIDTH), " ", (note, "dim"))
        width = min(_POPUP_WIDTH, strip.cell_length)
        word_start = self._offered_at[1] - self._typed_length
        x = self.gutter_width + word_start - self.scroll_offset.x - len(pointer)
        x = max(0, min(x, strip.cell_length - width))
        return self._overlay(strip, x, entry, width, style)

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if marks := self.marks.get(y + self.scroll_offset.y):
            severity = marks[0].severity
            sign = Text(SIGNS[severity], self._colour(severity))
            strip = self._overlay(strip, self.gutter_width - 2, sign, 1, None)
        index = self._choice_index_at(y)
        if index is None:
            return strip
        return self._overlay_choice(strip, index)
