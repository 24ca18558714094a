"""The box that shows one input with each target's reply, as words, boxes or a transcript."""

from collections.abc import Callable, Iterator
from functools import partial

from rich.text import Text

from gpux_tui.inputs.resizing import Size
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.answers.attempt_lines import attempt_lines, detail_lines
from gpux_tui.ui.panes.answers.attempts import Attempt
from gpux_tui.ui.panes.answers.box_lines import box_lines
from gpux_tui.ui.panes.answers.speech_lines import speech_lines
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.lines import Paragraphs, TextView


class AttemptView(TextView):
    def __init__(self, pane: Pane, title: str = "", id: str | None = None) -> None:
        super().__init__(title=title, id=id)
        self._pane = pane

    def show(
        self, content: Paragraphs | Callable[[int], Paragraphs], keep_place: bool = False
    ) -> None:
        self.border_subtitle = ""
        super().show(content, keep_place)

    def show_attempt(self, attempt: Attempt, with_labels: bool = False) -> None:
        self.show(partial(self._attempt_lines, attempt, with_labels))
        if attempt.photo:
            # A photo needs every line, so its name goes into the border.
            width, height = attempt.photo.size
            self.border_subtitle = safe(f"{attempt.title}, {width}×{height}; PgDn scrolls")
        elif attempt.sound:
            self.border_subtitle = safe(f"{attempt.title}; PgDn scrolls")

    def turn_pages(self, pages: int) -> None:
        self.scroll_relative(y=pages * self.size.height, animate=False)

    def _attempt_lines(
        self, attempt: Attempt, with_labels: bool, width: int
    ) -> Iterator[Text | str]:
        if any(reply.passages for reply in attempt.replies):
            yield from speech_lines(attempt, Size(width, self.size.height))
            return
        if attempt.photo is None:
            yield from attempt_lines(attempt, width, self._pane.is_tall)
            return
        replies = list(attempt.replies)
        if with_labels and attempt.labels:
            replies.append(attempt.labels)
        yield from box_lines(attempt.photo, replies, Size(width, self.size.height))
        yield from detail_lines(attempt)
