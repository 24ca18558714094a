"""Blocks of lines side by side, with one block for each target."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

GAP = 2
_CONSOLE = Console()  # Rich needs a console to wrap a text, though it prints nothing.


@dataclass(frozen=True)
class TextBlock:
    lines: Sequence[Text]
    width: int


def wrapped(text: Text, width: int) -> list[Text]:
    return list(text.wrap(_CONSOLE, width))


def share_width(width: int, count: int, min_width: int, max_width: int) -> tuple[int, int]:
    """Return how many of `count` blocks fit side by side, and the width of each."""
    # The last block needs no gap after it.
    room = width + GAP
    fitting = room // (min_width + GAP)
    per_row = max(min(count, fitting), 1)
    return per_row, min(room // per_row - GAP, max_width)


def _side_by_side(blocks: Sequence[TextBlock]) -> Iterator[Text]:
    columns = [block.lines for block in blocks]
    for row in itertools.zip_longest(*columns, fillvalue=Text()):
        cells = []
        for line, block in zip(row, blocks, strict=True):
            cell = line.copy()
            cell.truncate(block.width, overflow="ellipsis", pad=True)
            cells.append(cell)
        yield Text(" " * GAP, no_wrap=True).join(cells)


def in_rows(
    blocks: Sequence[TextBlock], per_row: int, corner: TextBlock | None = None
) -> Iterator[Text]:
    """Lay the blocks out in rows, with blank lines between. `corner` begins the first row."""
    for start in range(0, len(blocks), per_row):
        row = list(blocks[start : start + per_row])
        if start > 0:
            yield Text()
        elif corner:
            row.insert(0, corner)
        yield from _side_by_side(row)
