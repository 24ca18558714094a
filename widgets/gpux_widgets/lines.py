"""Text that can change without a new layout of the screen, which costs more than drawing it."""

from collections.abc import Callable, Iterable

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from gpux_widgets.drawing import to_strip

Paragraphs = Iterable[Text | str]
_MAX_PARAGRAPH_LENGTH = 4000
_DEFAULT_WIDTH = 80  # A view has no width of its own until it is laid out.


class Line(Widget):
    """One line of text, which may depend on the width.

    A click on a span presses the `key` or runs the `action` in that span's metadata.
    """

    DEFAULT_CSS = "Line { height: 1; }"
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._content: Callable[[int], Text] = lambda _: Text()
        self._drawn_text = Text()

    @property
    def text(self) -> Text:
        return self._content(self.size.width)

    def show(self, content: Text | Callable[[int], Text]) -> None:
        """Show a text, or a function that makes the text for a width."""
        if callable(content):
            self._content = content
        else:
            self._content = lambda _: content
        self.update()

    def update(self) -> None:
        """Draw the line again, but only if its text has changed, since each frame takes time."""
        # A line that has left the screen may no longer be able to make its text.
        if self.is_running and self.text != self._drawn_text:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        self._drawn_text = self.text
        return to_strip(self, self._drawn_text, self.size.width)

    async def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
        elif action := event.style.meta.get("action"):
            await self.app.run_action(action)


class TextView(ScrollView, can_focus=True):
    """Wrapped, scrolling paragraphs. A string is never read as markup."""

    DEFAULT_CSS = """
    TextView {
        overflow-x: hidden; overflow-y: auto; scrollbar-size-vertical: 1; scrollbar-gutter: stable;
    }
    """

    def __init__(self, *paragraphs: Text | str, title: str = "", id: str | None = None) -> None:
        super().__init__(id=id)
        self.border_title = Text(title)
        self._content: Callable[[int], Paragraphs] = lambda _: paragraphs
        self._lines: list[Text] = []

    @property
    def text(self) -> str:
        paragraphs = self._content(self.size.width or _DEFAULT_WIDTH)
        return "\n".join(str(paragraph) for paragraph in paragraphs)

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def show(
        self, content: Paragraphs | Callable[[int], Paragraphs], keep_place: bool = False
    ) -> None:
        """Show paragraphs, or a function that makes them for a width.

        The view scrolls back to the top unless `keep_place` is set.
        """
        if callable(content):
            self._content = content
        else:
            paragraphs = list(content)
            self._content = lambda _: paragraphs
        self._wrap()
        if not keep_place and self.scroll_y:
            self.scroll_to(y=0, animate=False, immediate=True)

    def on_resize(self) -> None:
        self._wrap()

    def _wrap(self) -> None:
        width = self.scrollable_content_region.width
        if width <= 0:
            return
        old_lines = self._lines
        self._lines = []
        for paragraph in self._content(width):
            text = Text(paragraph) if isinstance(paragraph, str) else paragraph
            if text.no_wrap or (text.cell_len <= width and "\n" not in text.plain):
                self._lines.append(text)
            else:
                self._lines += text[:_MAX_PARAGRAPH_LENGTH].wrap(self.app.console, width)
        # Any text that fits has the same virtual size, so that most changes need no layout.
        self.virtual_size = Size(width, max(len(self._lines), self.size.height))
        if self._lines != old_lines:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        line = self._lines[index] if index < len(self._lines) else Text()
        return to_strip(self, line, self.scrollable_content_region.width)
