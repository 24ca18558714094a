"""A benchmark on screen: its table, plots and details."""

from rich.text import Text

from gpux_tui.base.text import format_dims, listing, plural, printable
from gpux_tui.bench import charts
from gpux_tui.bench.comparison import compare
from gpux_tui.bench.report import COLUMNS, column_names, conclusion, row_details
from gpux_tui.bench.results import Result, Row
from gpux_tui.ui.bars import safe
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.tasks import MEASURE, Tasks
from gpux_widgets.charts import Chart, mark_of
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import Cells, Column, LongTable

# Each figure's width, and how readily it gives way on a narrow screen.
_FIGURES = {
    "host": (14, 1),
    "p50": (7, 0),
    "p95": (7, 1),
    "p99": (7, 2),
    "runs/s": (6, 3),
    "TTFT": (7, 0),
    "prompt/s": (8, 3),
    "tokens/s": (8, 0),
    "gap p99": (7, 2),
    "speed-up": (18, 0),
    "outputs": (9, 0),
    "KL": (7, 1),
    "nodes": (5, 4),
    "load": (7, 5),
    "first": (7, 6),
    "memory": (7, 7),
}
_VIEWS = ("distribution", "time", "sweep")


def _changes_since(past: Result, result: Result) -> str:
    found = compare(past, result)
    changes = [
        f"{c.target} {' → '.join(c.figures(found.goal))}, {c.summary}" for c in found.targets
    ]
    changed = f". Changed: {listing(list(found.conditions))}" if found.conditions else ""
    return f"Since {past.id}: {'; '.join(changes) or 'no row in common'}{changed}"


class ResultView(Pane):
    def __init__(self, tasks: Tasks) -> None:
        super().__init__(tasks)
        self.first = self.table = LongTable("Results")
        self.plots = Plot(), Plot()
        self.notes = TextView(title="Details")
        self.result: Result | None = None
        self.past: Result | None = None  # laid over it
        self._view = _VIEWS[0]
        self._log: bool | None = None
        self._finished = False

    def _clear(self, message: str) -> None:
        self.result, self._finished = None, False
        self.table.show_message(message)
        self.table.border_title = "Results"
        self.notes.border_title, self.notes.border_subtitle = "Details", ""
        self.notes.show([])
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
        self.tell(conclusion(result), "success" if result.winner else "")

    @property
    def _row(self) -> Row | None:
        return self.result.targets[self.table.cursor] if self.result and self.table.count else None

    def _cell(self, row: Row, figure: str) -> Text:
        text = COLUMNS[figure](row)
        if text in ("incomplete", "unchecked"):
            return self.toned(text, "warning")
        if text == "failed" or (figure == "outputs" and row.differs):
            return self.toned(text, "error")
        is_good = text.endswith("faster") or text.startswith("✓")
        return self.toned(text, "success" if is_good else "")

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
            Column("target", min(max(map(len, [*names, "target"])), 34), grows=True),
        ]
        figures = {name: _FIGURES[name] for name in column_names(result)}
        columns += [
            Column(name, width, right=width < 9, spare=spare)
            for name, (width, spare) in figures.items()
        ]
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
        lines = [self.toned(line, "error" * (line == row.error)) for line in row_details(row)]
        if self.result.stopped:
            lines.insert(0, self.toned(conclusion(self.result), "warning"))
        lines += [self.toned(f"▲ {notice.message}", "warning") for notice in self.result.warnings]
        if (
            self.past
            and self.past is not self.result
            and self._finished
            and not self.result.stopped
        ):
            lines.insert(0, self.toned(_changes_since(self.past, self.result), "primary"))
        count = len(self.result.warnings)
        self.notes.border_title = safe(row.target)
        self.notes.border_subtitle = f"▲ {plural(count, 'warning')}; c shows all" if count else ""
        self.notes.show(lines, keep_place)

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
        if self._view == "distribution":
            return charts.distribution_charts(result, rows, self._log)
        return [charts.timeline_chart(rows), charts.streams_chart(rows)]

    def _show_plots(self) -> None:
        for plot, chart in zip(self.plots, self._charts(), strict=True):
            plot.placeholder = "waiting for samples" if MEASURE in self.tasks.running else "F5 runs"
            plot.show(chart)

    def action_view(self) -> None:
        views = _VIEWS if self.result and charts.sweep_charts(self.result) else _VIEWS[:2]
        self._view = views[(_VIEWS.index(self._view) + 1) % len(views)]
        self._show_plots()

    def action_log_scale(self) -> None:
        self._view, self._log = _VIEWS[0], not self.plots[1].chart.x_log
        self._show_plots()
