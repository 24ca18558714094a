"""A conversation on screen, with the answers of its targets side by side."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text

from gpux_tui.base.text import printable_lines, shorten
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.answers.columns import TextBlock, in_rows, share_width, wrapped
from gpux_tui.ui.panes.answers.conversation import ChatAnswer, Turn
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_tui.ui.tones import tone
from gpux_widgets.lines import TextView
from gpux_widgets.palette import colour_of

_MIN_COLUMN_WIDTH = 30
_MAX_COLUMN_WIDTH = 100


def _marked_text(answer: ChatAnswer) -> Text:
    """Return the answer's text, with a mark where it begins to differ from the first target's."""
    if answer.first_difference is None:
        return Text(printable_lines(answer.text))
    position = answer.first_difference.character
    same = printable_lines(answer.text[:position])
    different = printable_lines(answer.text[position:])
    warning = tone("warning")
    return Text.assemble(same, ("≠", f"reverse {warning}"), (different, warning))


def _answer_lines(answer: ChatAnswer, colour: str, width: int) -> Iterator[Text]:
    note_style = tone("error") if answer.failed else "dim"
    paragraphs = [
        safe(shorten(answer.target, width), f"bold {colour}"),
        _marked_text(answer),
        safe(in_run_keys(answer.note), note_style),
    ]
    if answer.first_difference:
        token = answer.first_difference.token
        paragraphs.append(toned(f"≠ It differs from token {token:,} on.", "warning"))
    elif answer.is_same:
        paragraphs.append(toned("✓ Every token is the same.", "success"))
    for paragraph in paragraphs:
        if paragraph:
            yield from wrapped(paragraph, width)


def _turn_lines(turn: Turn, width: int) -> Iterator[Text]:
    question = Text(f"› {printable_lines(turn.question)}", "bold")
    yield from wrapped(question, width)
    answer_count = len(turn.answers)
    per_row, column_width = share_width(width, answer_count, _MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH)
    blocks = []
    for index, answer in enumerate(turn.answers):
        lines = _answer_lines(answer, colour_of(index), column_width)
        blocks.append(TextBlock(list(lines), column_width))
    yield from in_rows(blocks, per_row)


@dataclass(frozen=True)
class _DrawnTurn:
    turn: Turn
    width: int
    lines: list[Text]


class Transcript(TextView):
    """It keeps its end in view as answers grow, unless the user has scrolled up."""

    def __init__(self) -> None:
        super().__init__(title="Chat", id="chat")
        self.turns: list[Turn] = []
        self._follows_end = True
        # Only the last turn changes as tokens come, so the lines of each are kept, by its index.
        self._drawn: dict[int, _DrawnTurn] = {}

    def clear(self, hint: str) -> None:
        self.turns = []
        self._drawn = {}
        self.show([safe(hint, "dim")])

    def put(self, index: int, turn: Turn) -> None:
        """Add a turn at the end, or replace the last one."""
        is_new_turn = index == len(self.turns)
        if is_new_turn:
            self._follows_end = True
        self.turns[index:] = [turn]
        self.show(self._all_lines, keep_place=True)
        if self._follows_end:
            self.scroll_end(animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value >= self.max_scroll_y:
            self._follows_end = True
        elif new_value < old_value:
            self._follows_end = False

    def _all_lines(self, width: int) -> Iterator[Text]:
        for index, turn in enumerate(self.turns):
            drawn = self._drawn.get(index)
            if drawn is None or drawn.turn != turn or drawn.width != width:
                drawn = _DrawnTurn(turn, width, list(_turn_lines(turn, width)))
                self._drawn[index] = drawn
            if index > 0:
                yield Text()
            yield from drawn.lines
