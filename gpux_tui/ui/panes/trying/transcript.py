"""A conversation on screen, with the answers of its targets side by side."""

from collections.abc import Iterator

from rich.text import Text

from gpux_tui.base.text import printable_lines, shorten
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.trying.chat import Said, Turn
from gpux_tui.ui.panes.trying.views import GAP, beside
from gpux_tui.ui.tones import tone
from gpux_widgets.lines import TextView
from gpux_widgets.palette import colour_of

_NARROWEST, _WIDEST = 30, 100  # of a target's column


class Transcript(TextView):
    def __init__(self) -> None:
        super().__init__(title="Chat", id="chat")
        self.turns: list[Turn] = []
        self._follows = True
        self._drawn: dict[int, tuple[Turn, int, list[Text]]] = {}  # by place, with the width

    def clear(self, hint: str = "") -> None:
        self.turns, self._drawn = [], {}
        self.show([safe(hint, "dim")])

    def put(self, place: int, turn: Turn) -> None:
        """It follows the end, unless the user has scrolled away from there."""
        self._follows |= place == len(self.turns)
        self.turns[place:] = [turn]
        self.show(self._all_lines, keep_place=True)
        if self._follows:
            self.scroll_end(animate=False)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._follows = new_value >= self.max_scroll_y or (self._follows and new_value >= old_value)

    def _all_lines(self, width: int) -> Iterator[Text]:
        for place, turn in enumerate(self.turns):
            if self._drawn.get(place, (None, 0))[:2] != (turn, width):
                self._drawn[place] = turn, width, list(self._turn_lines(turn, width))
            yield from [Text()] * bool(place)
            yield from self._drawn[place][2]

    def _answer_lines(self, said: Said, place: int, width: int) -> list[Text]:
        warning = tone("warning")
        name = safe(shorten(said.target, width), f"bold {colour_of(place)}")
        note = safe(said.note, tone("error") if said.failed else "dim")
        split = said.leaves_at[1] if said.leaves_at else len(said.text)
        same, other = map(printable_lines, (said.text[:split], said.text[split:]))
        mark = ("≠" * bool(said.leaves_at), f"reverse {warning}")
        parts = [part for part in (name, Text.assemble(same, mark, (other, warning)), note) if part]
        if said.leaves_at:
            parts.append(Text(f"≠ It differs from token {said.leaves_at[0]:,} on.", warning))
        elif said.is_same:
            parts.append(Text("✓ Every token is the same.", tone("success")))
        return [line for part in parts for line in part.wrap(self.app.console, width)]

    def _turn_lines(self, turn: Turn, width: int) -> Iterator[Text]:
        question = Text(f"› {printable_lines(turn.question)}", "bold")
        yield from question.wrap(self.app.console, width)
        abreast = max(min(len(turn.answers), (width + GAP) // (_NARROWEST + GAP)), 1)
        each = min((width + GAP) // abreast - GAP, _WIDEST)
        columns = [(self._answer_lines(said, n, each), each) for n, said in enumerate(turn.answers)]
        for start in range(0, len(columns), abreast):
            yield from [Text()] * bool(start)
            yield from beside(columns[start : start + abreast])
