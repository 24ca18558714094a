"""The lines of the Run pane: answers side by side, and an evaluation's table."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.color import Color
from rich.style import Style
from rich.text import Text

from gpux_tui.base.advice import Setting
from gpux_tui.base.text import printable, shorten
from gpux_tui.evaluate import report
from gpux_tui.evaluate.results import Evaluation
from gpux_tui.ui.advice import in_keys, setting
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.trying.attempts import Attempt, Reply
from gpux_widgets.charts import bar
from gpux_widgets.palette import colour_of

_NARROWEST, _WIDEST = 26, 64  # of a target's column
GAP = 2
RUN_FLAGS = {
    Setting.DATA: setting("Evaluate form", "ctrl+e"),
    Setting.COLUMN: setting("columns", "ctrl+e"),
    Setting.LABEL: setting("labels", "ctrl+e"),
    Setting.LIMIT: setting("number of rows", "ctrl+e"),
    Setting.INPUT: "the Input field",
    Setting.PAIR: "the Second text field",
}


def _picture_lines(pixels: np.ndarray, most_rows: int) -> list[Text]:
    """A cell shows two pixels, one above the other."""
    from PIL import Image, ImageOps

    whole, box = Image.fromarray(np.ascontiguousarray(pixels)), (2 * most_rows, 2 * most_rows)
    is_tiny = max(whole.size) <= box[0]
    resample = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BOX
    small = np.asarray(ImageOps.pad(whole, box, resample)).tolist()
    return [
        Text.assemble(
            *(
                ("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
                for top, bottom in zip(*rows, strict=True)
            )
        )
        for rows in zip(small[::2], small[1::2], strict=True)
    ]


def _reply_lines(reply: Reply, colour: str, width: int, top: int) -> Iterator[Text]:
    mark = toned(" ≠ differs", "warning") if reply.differs else Text()
    name = safe(shorten(reply.target, width - mark.cell_len), f"bold {colour}")
    yield Text.assemble(name, mark, "" if reply.failed else safe(f"  {reply.note}", "dim"))
    if reply.failed:
        yield from (
            toned(line, "error") for line in textwrap.wrap(in_keys(reply.note, RUN_FLAGS), width)
        )
        return
    if not any(reply.rankings):
        yield from map(safe, textwrap.wrap(reply.summary, width))
    for place, ranking in enumerate(filter(None, reply.rankings)):
        labels = [shorten(printable(label), width // 2 - 1) for label, _ in ranking[:top]]
        room = max(map(cell_len, labels))
        yield from [Text()] * bool(place)
        for label, (_, share) in zip(labels, ranking, strict=False):
            drawn = Text(bar(share, max(width - room - 8, 4)), colour)
            yield Text.assemble(f"{set_cell_size(label, room)} {share:6.1%} ", drawn)


def beside(blocks: Sequence[tuple[list[Text], int]]) -> Iterator[Text]:
    for row in itertools.zip_longest(*(lines for lines, _ in blocks), fillvalue=Text()):
        cells = [cell.copy() for cell in row]
        for cell, (_, width) in zip(cells, blocks, strict=True):
            cell.truncate(width, overflow="ellipsis", pad=True)
        yield Text(" " * GAP, no_wrap=True).join(cells)


def attempt_lines(attempt: Attempt, width: int, is_tall: bool) -> Iterator[Text | str]:
    yield safe(shorten(attempt.title, width * (4 if is_tall else 2) - 20))
    yield from [""] * is_tall
    picture = []
    if attempt.picture is not None and width > 60:
        lines = _picture_lines(attempt.picture, 12 if is_tall and width > 90 else 4)
        picture = [(lines, lines[0].cell_len)]
    room = width + GAP - sum(cells + GAP for _, cells in picture)
    abreast = max(min(len(attempt.replies), room // (_NARROWEST + GAP)), 1)
    each, top = min(room // abreast - GAP, _WIDEST), 5 if is_tall or attempt.summaries else 3
    columns = [
        (list(_reply_lines(reply, colour_of(place), each, top)), each)
        for place, reply in enumerate(attempt.replies)
    ]
    for start in range(0, len(columns), abreast):
        yield from [""] * bool(start)
        yield from beside(picture + columns[start : start + abreast])
        picture = []
    for summary in attempt.summaries:
        yield ""
        yield Text.assemble(toned(summary.name, "primary"), f"  {summary.dtype} {summary.shape}")
        yield from (safe(f"  {line}") for line in (summary.statistics, summary.preview) if line)


def evaluation_lines(result: Evaluation, width: int) -> Iterator[Text | str]:
    rows = report.table_rows(result, width)
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    levels = [
        "" if each.is_reference else "success" if each.passes else "error"
        for each in result.targets
    ]
    for level, row in zip([None, *levels], rows, strict=True):
        *cells, last = map(set_cell_size, row, widths)
        line = Text.assemble((" " * report.GAP).join([*cells, ""]), toned(last, level or ""))
        line.style, line.no_wrap = "dim" if level is None else "", True
        yield line
    yield from (safe(in_keys(note, RUN_FLAGS), "dim") for note in result.notes)
