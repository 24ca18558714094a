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
_LONGEST_PARAGRAPH = 4000


class Line(Widget):
    """One line, made for its width. A span with the meta `key` or `action` can be clicked."""

    DEFAULT_CSS = "Line { height: 1; }"
    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._make: Callable[[int], Text] = lambda _: Text()
        self._drawn = Text()

    @property
    def text(self) -> Text:
        return self._make(self.size.width)

    def show(self, content: Text | Callable[[int], Text]) -> None:
        self._make = content if callable(content) else lambda _: content
        self.update()

    def update(self) -> None:
        """Draw it again, but only if its text has changed, since each frame has a price."""
        if self.text != self._drawn:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        self._drawn = self.text
        return to_strip(self, self._drawn, self.size.width)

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
        self._make: Callable[[int], Paragraphs] = lambda _: paragraphs
        self._lines: list[Text] = []

    @property
    def text(self) -> str:
        return "\n".join(map(str, self._make(self.size.width or 80)))

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def show(
        self, content: Paragraphs | Callable[[int], Paragraphs], keep_place: bool = False
    ) -> None:
        """`content` can be a function of the width."""
        paragraphs = [] if callable(content) else list(content)
        self._make = content if callable(content) else lambda _: paragraphs
        self._wrap()
        if not keep_place and self.scroll_y:
            self.scroll_to(y=0, animate=False, immediate=True)

    def on_resize(self) -> None:
        self._wrap()

    def _wrap(self) -> None:
        if (width := self.scrollable_content_region.width) <= 0:
            return
        before, self._lines = self._lines, []
        for paragraph in self._make(width):
            text = Text(paragraph) if isinstance(paragraph, str) else paragraph
            fits = text.no_wrap or (text.cell_len <= width and "\n" not in text.plain)
            self._lines += (
                [text] if fits else text[:_LONGEST_PARAGRAPH].wrap(self.app.console, width)
            )
        # All that fits has one virtual size, so that most changes need no layout.
        self.virtual_size = Size(width, max(len(self._lines), self.size.height))
        if self._lines != before:
            self.refresh()

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        line = self._lines[index] if index < len(self._lines) else Text()
        return to_strip(self, line, self.scrollable_content_region.width)
