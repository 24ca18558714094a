"""A benchmark on screen: its table, plots and details."""

from rich.text import Text

from gpux_tui.base.text import format_dims, listing, plural, printable
from gpux_tui.bench import charts
from gpux_tui.bench.comparison import compare
from gpux_tui.bench.report import COLUMNS, column_names, conclusion, row_details
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.charts import Chart
from gpux_widgets.lines import TextView
from gpux_widgets.palette import mark_of
from gpux_widgets.plot import Plot
from gpux_widgets.table import Cells, Column, LongTable

# How readily each figure gives way on a narrow screen. Those at 0 never do.
_SPARE = {
    **dict.fromkeys(("p50", "TTFT", "tokens/s", "speed-up", "outputs"), 0),
    "host": 1,
    "KL": 1,
    "p99": 2,
    "gap p99": 2,
    "interval": 3,
    "p95": 4,
    "runs/s": 5,
    "prompt/s": 5,
    "nodes": 6,
    "load": 7,
    "first": 8,
    "memory": 9,
}
_WORDS = ("host", "speed-up", "interval", "outputs")
_VIEWS = ("latency", "warm-up", "time", "sweep")


def _changes_since(past: Result, result: Result) -> str:
    found = compare(past, result)
    changes = [
        f"{c.target} {' → '.join(c.figures(found.goal))}, {c.summary}" for c in found.targets
    ]
    changed = f". Changed: {listing(list(found.conditions))}" if found.conditions else ""
    return f"Since {past.id}: {'; '.join(changes) or 'no row in common'}{changed}"


class ResultView(Pane):
    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.first = self.table = LongTable("Results")
        self.plots = Plot(id="main"), Plot(), Plot(id="third")
        self.notes = TextView(title="Details")
        self.result: Result | None = None
        self.past: Result | None = None  # laid over it
        self._view = _VIEWS[0]
        self._log: bool | None = None
        self._finished = False

    def reset(self) -> None:
        self.past, self._view, self._log = None, _VIEWS[0], None

    def _clear(self, message: str) -> None:
        self.table.styles.height = 4
        self.result, self._finished = None, False
        self.table.show_message(message)
        self.table.border_title = "Results"
        self.notes.border_title, self.table.border_subtitle = "Details", ""
        self._say([])
        self._show_plots()

    def _stop(self, reason: str, if_empty: str) -> None:
        """Keep whatever a race had measured when it was cut short."""
        if self.result and any(row.runs or row.error for row in self.result.targets):
            self.result.stop(reason)
            self._finish(self.result)
        else:
            self._clear(if_empty)

    def _finish(self, result: Result) -> None:
        self._finished = True
        if charts.sweep_charts(result):
            self._view = "sweep"
        elif self._view == "sweep":
            self._view = _VIEWS[0]
        self._show(result)
        codes = {warning.code for warning in result.warnings}
        if result.winner:
            self.tell(f"Winner: {result.winner}. Press w to save it, or F6 to tune.", "success")
        else:
            self.tell(
                conclusion(result) + " Press m for more." * bool(codes & {"noisy", "too-little"})
            )

    def _say(self, lines: list[Text], is_trouble: bool = False, keep_place: bool = False) -> None:
        """On a small screen, the details take room from the plots only for trouble."""
        self.set_class(is_trouble, "-troubled")
        self.notes.show(lines, keep_place)

    @property
    def _row(self) -> RaceRow | None:
        return self.result.targets[self.table.cursor] if self.result and self.table.count else None

    def _cell(self, row: RaceRow, figure: str) -> Text:
        text = COLUMNS[figure](row)
        if text.endswith(("incomplete", "unchecked", "noisy", "samples")):
            return toned(text, "warning")
        if text == "failed" or (figure == "outputs" and row.differs):
            return toned(text, "error")
        is_good = text.endswith("faster") or text.startswith("✓")
        return toned(text, "success" if is_good else "")

    def _show(self, result: Result) -> None:
        self.result = result
        swept = [
            n for n in result.targets[0].dims if len({r.dims.get(n) for r in result.targets}) > 1
        ]
        names = [
            printable(f"{r.target} {format_dims({n: r.dims[n] for n in swept})}".strip())
            for r in result.targets
        ]
        styles = [style for rows in result.by_shape.values() for style in range(len(rows))]
        columns = [
            Column("", 2),
            Column("target", min(max(map(len, [*names, "target"])), 30), grows=True),
        ]
        figures = [
            name
            for name in column_names(result)
            if name != "interval" or any(map(COLUMNS[name], result.targets))
        ]
        for name in figures:
            width = max(map(len, [name, *map(COLUMNS[name], result.targets)]))
            columns.append(
                Column(name, min(width, 22), right=name not in _WORDS, spare=_SPARE[name])
            )
        rows: list[Cells] = [
            [
                mark_of(style).append("★" * result.is_winner(row)),
                name,
                *(self._cell(row, f) for f in figures),
            ]
            for row, name, style in zip(result.targets, names, styles, strict=True)
        ]
        self.table.styles.height = len(rows) + 3
        self.table.show_rows(columns, rows)
        title = "Incomplete results" if result.stopped else "Results"
        shape = "" if swept else format_dims(result.targets[0].dims)
        self.table.border_title = safe(f"{title}  {shape}".strip())
        self._show_notes(keep_place=True)
        self._show_plots()

    def on_long_table_highlighted(self) -> None:
        self._show_notes()
        if self.result and len(self.result.by_shape) > 1:
            self._show_plots()

    def _show_notes(self, keep_place: bool = False) -> None:
        if (row := self._row) is None or self.result is None:
            return
        lines = [self.advised(line, "error" * (line == row.error)) for line in row_details(row)]
        if self.result.stopped:
            lines.insert(0, self.advised(conclusion(self.result), "warning"))
        lines += [self.advised(f"! {notice.message}", "warning") for notice in self.result.warnings]
        if (
            self.past
            and self.past is not self.result
            and self._finished
            and not self.result.stopped
        ):
            lines.insert(0, toned(_changes_since(self.past, self.result), "primary"))
        count = len(self.result.warnings)
        self.notes.border_title = safe(row.target)
        warned = f"! {plural(count, 'warning')}. " * bool(count)
        self.table.border_subtitle = f"{warned}Enter shows details"
        has_more = self.result.stopped or (self.past and self.past is not self.result)
        self._say(lines, bool(row.error or row.differs or has_more), keep_place)

    def _charts(self) -> list[Chart]:
        row, result = self._row, self.result
        rows = charts.styled(result.by_shape[format_dims(row.dims)]) if row and result else []
        if result and self._view == "sweep" and (curves := charts.sweep_charts(result)):
            return curves
        if row and self.past and self.past is not result:
            earlier = self.past.by_shape.get(format_dims(row.dims), [])
            rows += [
                (old, printable(f"past {old.target}"), len(rows) + n)
                for n, old in enumerate(earlier)
            ]
        if self._view == "latency":
            return charts.distribution_charts(result, rows, self._log)
        if self._view == "warm-up":
            return [charts.warmup_chart(rows), charts.warmup_histogram(rows)]
        return [charts.timeline_chart(rows), charts.streams_chart(rows)]

    def _show_plots(self) -> None:
        shown, is_running = self._charts(), MEASURE in self.tasks.running
        self.set_class(self._view == "latency", "-latency")
        self.set_class(len(shown) > 2, "-three")
        for plot, chart in zip(self.plots, shown, strict=False):
            plot.placeholder = "Waiting for samples…" if is_running else "No samples yet"
            plot.show(chart)

    def action_view(self) -> None:
        views = _VIEWS if self.result and charts.sweep_charts(self.result) else _VIEWS[:-1]
        self._view = views[(_VIEWS.index(self._view) + 1) % len(views)]
        self._show_plots()

    def action_log_scale(self) -> None:
        self._view, self._log = _VIEWS[0], not self.plots[0].chart.x_log
        self._show_plots()
