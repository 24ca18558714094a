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

# For a row and column: how many typed characters a choice replaces, and each choice with a note.
Completer = Callable[[int, int], tuple[int, Sequence[tuple[str, str]]]]
SIGNS = {"error": "✗", "warning": "!", "info": "i"}
_MOST_CHOICES = 7
_POPUP_WIDTH = 46
_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)), "�")


@dataclass(frozen=True)
class Mark:
    row: int
    start: int
    end: int
    severity: str


def _shared_start(one: str, other: str) -> int:
    different = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(different, min(len(one), len(other)))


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
        self.cursor_blink = False  # an idle editor then draws nothing
        self._completer = completer
        self._typed = self._chosen = 0
        self._offered_at = (0, 0)

    def on_mount(self) -> None:
        self.watch(self.app, "theme", self._follow_theme)

    def on_resize(self) -> None:
        if self.has_focus:  # a list of problems may have taken the cursor's row
            self.call_after_refresh(self.scroll_cursor_visible)

    def _follow_theme(self) -> None:
        self.theme = "css" if self.app.current_theme.dark else "github_light"

    def set_marks(self, marks: Sequence[Mark]) -> None:
        before, self.marks = self.marks, {}
        for mark in sorted(marks, key=lambda mark: list(SIGNS).index(mark.severity)):
            self.marks.setdefault(mark.row, []).append(mark)
        if self.marks != before:
            self.notify_style_update()  # empties the cache of drawn lines
            self.refresh()

    def change_to(self, text: str) -> None:
        """Make the text this, as one step that undo takes back. The cursor keeps its place."""
        old = self.text
        if text == old:
            return
        head = _shared_start(old, text)
        tail = _shared_start(old[head:][::-1], text[head:][::-1])
        start, end = (
            (old.count("\n", 0, at), at - old.rfind("\n", 0, at) - 1)
            for at in (head, len(old) - tail)
        )
        self.history.checkpoint()
        self.replace(text[head : len(text) - tail], start, end)
        self.history.checkpoint()

    def action_complete(self) -> None:
        self._offered_at, self._chosen, before = self.cursor_location, 0, self.choices
        self._typed, self.choices = (
            self._completer(*self.cursor_location) if self._completer else (0, ())
        )
        if self.choices or before:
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

    def _steer_choices(self, key: str) -> None:
        if key in ("up", "down"):
            self._chosen = (self._chosen + (1 if key == "down" else -1)) % len(self.choices)
            self.refresh()
            return
        chosen = self.choices[self._chosen][0]
        self._close_choices()
        if key == "tab":
            row, column = self.cursor_location
            self.history.checkpoint()
            self.replace(
                chosen, (row, column - self._typed), (row, column), maintain_selection_offset=False
            )
            if chosen.endswith(" "):
                self.action_complete()

    def _break_line(self) -> None:
        row, column = min(self.selection)
        before = self.document.get_line(row)[:column]
        indent = (
            len(before)
            - len(before.lstrip(" "))
            + self.indent_width * before.rstrip().endswith(":")
        )
        self.replace("\n" + " " * indent, *self.selection, maintain_selection_offset=False)

    async def _on_key(self, event: events.Key) -> None:
        if self.choices and event.key in ("up", "down", "tab", "escape"):
            self._steer_choices(event.key)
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
        line = Text(self.document.get_line(line_index).translate(_CONTROLS), end="", no_wrap=True)
        for mark in self.marks.get(line_index, ()):
            line.stylize(
                self._colour(mark.severity) + Style(underline=True),
                mark.start,
                max(mark.end, mark.start + 1),
            )
        return line

    def _overlay(self, strip: Strip, x: int, text: Text, width: int, style: Style | None) -> Strip:
        return Strip.join(
            [
                strip.crop(0, x),
                to_strip(self, text, width, style),
                strip.crop(x + width, strip.cell_length),
            ]
        )

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if marks := self.marks.get(y + self.scroll_offset.y):
            sign = Text(SIGNS[marks[0].severity], self._colour(marks[0].severity))
            strip = self._overlay(strip, self.gutter_width - 2, sign, 1, None)
        shown = min(len(self.choices), _MOST_CHOICES)
        cursor_y = self._offered_at[0] - self.scroll_offset.y
        top = (
            cursor_y + 1
            if cursor_y + shown < self.size.height or cursor_y < shown
            else cursor_y - shown
        )
        if not top <= y < top + shown:
            return strip
        index = y - top + max(self._chosen - shown + 1, 0)
        text, note = self.choices[index]
        width = min(_POPUP_WIDTH, strip.cell_length)
        x = self.gutter_width + self._offered_at[1] - self._typed - self.scroll_offset.x - 1
        is_chosen = index == self._chosen
        entry = Text.assemble("▸" if is_chosen else " ", text.ljust(16), " ", (note, "dim"))
        style = self.get_component_rich_style(
            f"marked-editor--{'chosen' if is_chosen else 'choice'}"
        )
        return self._overlay(strip, max(0, min(x, strip.cell_length - width)), entry, width, style)
