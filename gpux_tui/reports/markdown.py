"""A report as Markdown for a pull request. Such a page shows no SVG, so the plots are text."""

import math
import re
from collections.abc import Sequence

from gpux_tui.base.text import markdown_text, printable, printable_stream, shorten_middle
from gpux_tui.reports.report import (
    BarChart,
    Block,
    Bullets,
    CodeBlock,
    Facts,
    Paragraph,
    Plots,
    Report,
    ReportTable,
    ShellCommand,
)
from gpux_widgets.charts import Chart, bar, draw

# GitHub makes mentions, links and emoji of these whatever is escaped, except in a code span.
_LIVE_TEXT = re.compile(
    r"((?:(?<!\w)@[\w/-]+|@[\w-]+\.[\w.-]+|#\d+|://[\w./-]*|\bwww\.[\w./-]*|(?<!\w):[\w+-]+:)+)"
)
_MATH_OR_HEADING = re.compile(r"[$#]")
_LIST_MARK = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")
_PLOT_WIDTH = 76
_PLOT_HEIGHT = 12
_BAND_HEIGHT = 3
_BAR_WIDTH = 22
_MAX_NAME_WIDTH = 40


def _inline(text: str) -> str:
    """Escape text for any place but the start of a line."""
    parts = []
    for index, part in enumerate(_LIVE_TEXT.split(text.replace("\n", " "))):
        is_live = index % 2 == 1
        if is_live:
            parts.append(f"`{part}`")
        else:
            parts.append(_MATH_OR_HEADING.sub(r"\\\g<0>", markdown_text(part)))
    return "".join(parts).strip()


def _line(text: str) -> str:
    return _LIST_MARK.sub(r"\1\\\2", _inline(text))


def _fenced(text: str) -> str:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{printable_stream(text)}\n{fence}"


def _table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_inline(cell) for cell in cells) + " |"


def _table(table: ReportTable) -> str:
    rules = ["---:" if is_figure else "---" for is_figure in table.figure_columns]
    lines = [_table_row(table.headers), f"|{'|'.join(rules)}|"]
    lines += [_table_row(row) for row in table.shown_rows]
    if table.other_rows:
        lines += ["", f"The table leaves out {len(table.other_rows):,} more."]
    return "\n".join(lines)


def _facts(pairs: Sequence[tuple[str, str]]) -> str:
    lines = []
    for name, value in pairs:
        first, *others = value.split("\n")
        lines.append(f"- {_line(name)}: {_inline(first)}")
        lines += [f"  - {_line(other)}" for other in others]
    return "\n".join(lines)


def _bar_lines(chart: BarChart) -> list[str]:
    bars = [one for one in chart.bars if math.isfinite(one.value)]
    if not any(one.value for one in bars):
        return []
    names = [shorten_middle(printable(one.name), _MAX_NAME_WIDTH) for one in bars]
    name_width = max(map(len, names))
    longest = max(abs(one.value) for one in bars)
    lines = []
    for name, one in zip(names, bars, strict=True):
        drawn = bar(abs(one.value) / longest, _BAR_WIDTH)
        lines.append(f"{name:{name_width}}  {drawn}  {printable(one.text)}")
    return lines


def _chart_lines(chart: Chart) -> list[str]:
    height = _PLOT_HEIGHT
    if chart.kind == "bars":
        height = _BAND_HEIGHT * len(chart.series) + 1
    lines = [line.plain.rstrip() for line in draw(chart, _PLOT_WIDTH, height)]
    if lines and chart.note:
        lines.append(f"({chart.note})")
    return [line for line in lines if line]


def _plots(plots: Plots) -> str:
    drawn = []
    for chart in plots.charts:
        lines = _bar_lines(chart) if isinstance(chart, BarChart) else _chart_lines(chart)
        if lines:
            drawn.append(_fenced("\n".join([chart.title, *lines])))
    return "\n\n".join(drawn)


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return _line(block.text)
        case Bullets():
            return "\n".join(f"- {_line(item)}" for item in block.items)
        case Facts():
            return _facts(block.pairs)
        case CodeBlock() | ShellCommand():
            return _fenced(block.text)
        case ReportTable():
            return _table(block)
        case Plots():
            return _plots(block)


def to_markdown(report: Report) -> str:
    parts = [f"# {_inline(report.title)}", f"> {_line(report.verdict)}", _facts(report.highlights)]
    parts.append(_line(report.subtitle))
    for section in report.sections:
        if section.blocks:
            parts.append(f"## {_inline(section.title)}")
            parts += [_block(block) for block in section.blocks]
    return "\n\n".join(part for part in parts if part) + "\n"
