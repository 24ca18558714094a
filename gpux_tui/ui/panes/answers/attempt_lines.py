"""The lines that show one input, with each target's reply in a column."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from gpux_tui.base.text import printable, shorten
from gpux_tui.outputs.ranking import LabelRanking
from gpux_tui.outputs.summaries import Summary
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.answers.attempts import TOP_CLASSES, Attempt, Reply
from gpux_tui.ui.panes.answers.columns import GAP, TextBlock, in_rows, share_width, wrapped
from gpux_tui.ui.panes.answers.pictures import picture_lines
from gpux_tui.ui.panes.answers.spans import text_with_spans
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_widgets.charts import bar
from gpux_widgets.palette import colour_of

_MIN_COLUMN_WIDTH = 26
_MAX_COLUMN_WIDTH = 64
_MIN_BAR_WIDTH = 4
_PERCENT_WIDTH = len(" 100.0% ")
_TOP_CLASSES_IF_SHORT = 3
_TITLE_SLACK = 20  # Wrapping between words leaves about this many cells of a title's lines unused.
_MIN_WIDTH_FOR_PICTURE = 61
_MIN_WIDTH_FOR_LARGE_PICTURE = 91
_SMALL_PICTURE_LINES = 4
_LARGE_PICTURE_LINES = 12


def reply_heading(reply: Reply, colour: str, width: int) -> Text:
    mark = toned(" ≠ differs", "warning") if reply.differs else Text()
    name = shorten(reply.target, width - mark.cell_len)
    heading = Text.assemble(safe(name, f"bold {colour}"), mark)
    if reply.note and not reply.failed and heading.cell_len < width:
        heading.append_text(safe(f"  {reply.note}", "dim"))
    return heading


def _ranking_lines(ranking: LabelRanking, colour: str, width: int) -> Iterator[Text]:
    """Yield a line for each class, with its name, its probability and a bar."""
    labels = [shorten(printable(label), width // 2 - 1) for label, _ in ranking]
    label_width = max(map(cell_len, labels))
    bar_width = max(width - label_width - _PERCENT_WIDTH, _MIN_BAR_WIDTH)
    for label, (_, probability) in zip(labels, ranking, strict=True):
        figures = f"{set_cell_size(label, label_width)} {probability:6.1%} "
        yield Text.assemble(figures, Text(bar(probability, bar_width), colour))


def _reply_lines(reply: Reply, colour: str, width: int, class_count: int) -> Iterator[Text]:
    yield reply_heading(reply, colour, width)
    if reply.failed:
        for line in textwrap.wrap(in_run_keys(reply.note), width):
            yield toned(line, "error")
        return
    rankings = [ranking for ranking in reply.rankings if ranking]
    if reply.text:
        yield from wrapped(text_with_spans(reply.text, reply.spans, reply.reference_spans), width)
    elif not rankings:
        for line in textwrap.wrap(reply.summary, width):
            yield safe(line)
    for index, ranking in enumerate(rankings):
        if index > 0:
            yield Text()
        yield from _ranking_lines(ranking[:class_count], colour, width)


def _picture_block(attempt: Attempt, width: int, is_tall: bool) -> TextBlock | None:
    if attempt.picture is None or width < _MIN_WIDTH_FOR_PICTURE:
        return None
    is_large = is_tall and width >= _MIN_WIDTH_FOR_LARGE_PICTURE
    line_count = _LARGE_PICTURE_LINES if is_large else _SMALL_PICTURE_LINES
    lines = picture_lines(attempt.picture, line_count)
    return TextBlock(lines, lines[0].cell_len)


def _reply_columns(attempt: Attempt, width: int, is_tall: bool) -> Iterator[Text]:
    picture = _picture_block(attempt, width, is_tall)
    if picture:
        width -= picture.width + GAP
    reply_count = len(attempt.replies)
    per_row, column_width = share_width(width, reply_count, _MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH)
    # A changed row, which has no summaries, shares a short pane with its evaluation's figures.
    has_room = is_tall or bool(attempt.summaries)
    class_count = TOP_CLASSES if has_room else _TOP_CLASSES_IF_SHORT
    blocks = []
    for index, reply in enumerate(attempt.replies):
        lines = _reply_lines(reply, colour_of(index), column_width, class_count)
        blocks.append(TextBlock(list(lines), column_width))
    return in_rows(blocks, per_row, corner=picture)


def _summary_lines(summary: Summary) -> Iterator[Text]:
    yield Text.assemble(toned(summary.name, "primary"), f"  {summary.dtype} {summary.shape}")
    for line in (summary.statistics, summary.preview):
        if line:
            yield safe(f"  {line}")


def attempt_lines(attempt: Attempt, width: int, is_tall: bool) -> Iterator[Text | str]:
    title_lines = 4 if is_tall else 2
    yield safe(shorten(attempt.title, title_lines * width - _TITLE_SLACK))
    if is_tall:
        yield ""
    yield from _reply_columns(attempt, width, is_tall)
    yield from detail_lines(attempt)


def detail_lines(attempt: Attempt) -> Iterator[Text | str]:
    """Yield what the user's task printed, and the reference's output tensors."""
    if attempt.printed:
        yield ""
        yield from (safe(line, "dim") for line in attempt.printed)
    for summary in attempt.summaries:
        yield ""
        yield from _summary_lines(summary)
