"""The columns and the cells of a benchmark's table."""

from rich.text import Text

from gpux_tui.base.text import format_dims, printable
from gpux_tui.bench.report import COLUMNS, column_names
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.ui.bars import toned
from gpux_widgets.palette import mark_of
from gpux_widgets.table import Cells, Column

# On a narrow screen, the figure with the highest number is dropped first. Those at 0 never are.
_DROP_ORDER = {
    "p50": 0,
    "real time": 0,
    "TTFT": 0,
    "tokens/s": 0,
    "speed-up": 0,
    "saving": 0,
    "outputs": 0,
    "host": 1,
    "KL": 1,
    "p99": 2,
    "gap p99": 2,
    "encoder": 2,
    "decoder": 2,
    "interval": 3,
    "p95": 4,
    "runs/s": 5,
    "prompt/s": 5,
    "nodes": 6,
    "load": 7,
    "first": 8,
    "memory": 9,
    "CPU time": 10,
}
_LEFT_ALIGNED = ("host", "speed-up", "saving", "interval", "outputs")
_MAX_TARGET_WIDTH = 30
_MAX_FIGURE_WIDTH = 22


def swept_dims(result: Result) -> list[str]:
    """Return the names of the dimensions whose size differs from row to row."""
    swept = []
    for name in result.targets[0].dims:
        sizes = {row.dims.get(name) for row in result.targets}
        if len(sizes) > 1:
            swept.append(name)
    return swept


def _row_name(row: RaceRow, swept: list[str]) -> str:
    shape = format_dims({name: row.dims[name] for name in swept})
    return printable(f"{row.target} {shape}".strip())


def _figure_names(result: Result) -> list[str]:
    figures = column_names(result)
    has_intervals = any(COLUMNS["interval"](row) for row in result.targets)
    return [figure for figure in figures if figure != "interval" or has_intervals]


def _widest(texts: list[str], max_width: int) -> int:
    return min(max(len(text) for text in texts), max_width)


def _figure_column(result: Result, figure: str) -> Column:
    texts = [COLUMNS[figure](row) for row in result.targets]
    width = _widest([figure, *texts], _MAX_FIGURE_WIDTH)
    spare = 0 if figure == result.goal.column else _DROP_ORDER[figure]
    return Column(figure, width, right=figure not in _LEFT_ALIGNED, spare=spare)


def _figure_cell(row: RaceRow, figure: str) -> Text:
    text = COLUMNS[figure](row)
    if text.endswith(("incomplete", "unchecked", "noisy", "samples")):
        return toned(text, "warning")
    if text == "failed" or (figure == "outputs" and row.differs):
        return toned(text, "error")
    is_better = figure in ("speed-up", "saving") and row.status == "ok" and row.verdict == "faster"
    is_good = is_better or text.startswith("✓")
    return toned(text, "success" if is_good else "")


def _series_styles(result: Result) -> list[int]:
    """Return each row's style in the plots, which is its index among the rows of its shape."""
    styles: list[int] = []
    for rows in result.by_shape.values():
        styles += range(len(rows))
    return styles


def result_table(result: Result) -> tuple[list[Column], list[Cells]]:
    swept = swept_dims(result)
    names = [_row_name(row, swept) for row in result.targets]
    figures = _figure_names(result)
    target_width = _widest(["target", *names], _MAX_TARGET_WIDTH)
    columns = [Column("", 2), Column("target", target_width, grows=True)]
    columns += [_figure_column(result, figure) for figure in figures]

    rows: list[Cells] = []
    for row, name, style in zip(result.targets, names, _series_styles(result), strict=True):
        mark = mark_of(style)
        if result.is_winner(row):
            mark.append("★")
        figure_cells = [_figure_cell(row, figure) for figure in figures]
        rows.append([mark, name, *figure_cells])
    return columns, rows
