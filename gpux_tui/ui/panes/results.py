"""A benchmark on screen: its table, plots and details."""

from rich.text import Text

from gpux_tui.base.text import format_dims, listing, plural, printable
from gpux_tui.bench import charts
from gpux_tui.bench.comparison import compare
from gpux_tui.bench.comparison_report import comparison_report
from gpux_tui.bench.export import exporter
from gpux_tui.bench.report import conclusion, row_details
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.reports.saving import ReportFile
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.exporting import ask_and_export
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.panes.result_table import result_table, swept_dims
from gpux_widgets.charts import Chart
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import LongTable

_VIEWS_WITHOUT_SWEEP = ("latency", "warm-up", "time")
_VIEWS = (*_VIEWS_WITHOUT_SWEEP, "sweep")
_TABLE_FRAME_ROWS = 3  # The two borders and the header.
_NEEDS_MORE_SAMPLES = ("noisy", "too-little")  # These are the codes of warnings.


def _changes_since(past: Result, result: Result) -> str:
    comparison = compare(past, result)
    changes = []
    for change in comparison.targets:
        figures = " → ".join(change.figures(comparison.goal))
        changes.append(f"{change.target} {figures}, {change.summary}")
    text = f"Since {past.id}: {'; '.join(changes) or 'no row in common'}"
    if comparison.conditions:
        text += f". Changed: {listing(list(comparison.conditions))}"
    return text


class ResultView(Pane):
    """The part of the Bench pane that shows a result, whether it is finished or still growing."""

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.table = LongTable("Results")
        self.first = self.table
        self.plots = (Plot(id="main"), Plot(), Plot(id="third"))
        self.notes = TextView(title="Details")
        self.result: Result | None = None
        self.past: Result | None = None  # An earlier result, to compare this one with.
        self._view = "latency"
        self._log_scale: bool | None = None  # With None, the data decides.
        self._finished = False

    def reset(self) -> None:
        self.past = None
        self._view = "latency"
        self._log_scale = None

    @property
    def _row(self) -> RaceRow | None:
        if self.result and self.table.count:
            return self.result.targets[self.table.cursor]
        return None

    @property
    def _overlaid_result(self) -> Result | None:
        """The past result, unless that is itself the result on screen."""
        return None if self.past is self.result else self.past

    def _clear(self, message: str) -> None:
        self.result = None
        self._finished = False
        self.table.styles.height = _TABLE_FRAME_ROWS + 1
        self.table.show_message(message)
        self.table.border_title = "Results"
        self.table.border_subtitle = ""
        self.notes.border_title = "Details"
        self._say([])
        self._show_plots()

    def _stop(self, reason: str, if_empty: str) -> None:
        """Keep whatever a race had measured when it was cut short, or else show `if_empty`."""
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
            self._view = "latency"
        self._show(result)
        if result.winner:
            self.tell(f"Winner: {result.winner}. Press w to save it, or F6 to tune.", "success")
        elif any(warning.code in _NEEDS_MORE_SAMPLES for warning in result.warnings):
            self.tell(conclusion(result) + " Press m for more.")
        else:
            self.tell(conclusion(result))

    def _say(self, lines: list[Text], is_trouble: bool = False, keep_place: bool = False) -> None:
        """Fill the details. On a small screen they take room from the plots only for trouble."""
        self.set_class(is_trouble, "-troubled")
        self.notes.show(lines, keep_place)

    def _show(self, result: Result) -> None:
        self.result = result
        columns, rows = result_table(result)
        self.table.styles.height = _TABLE_FRAME_ROWS + len(rows)
        self.table.show_rows(columns, rows)
        title = "Incomplete results" if result.stopped else "Results"
        shape = "" if swept_dims(result) else format_dims(result.targets[0].dims)
        self.table.border_title = safe(f"{title}  {shape}".strip())
        self._show_notes(keep_place=True)
        self._show_plots()

    def on_long_table_highlighted(self) -> None:
        self._show_notes()
        if self.result and len(self.result.by_shape) > 1:
            self._show_plots()

    def _note_lines(self, result: Result, row: RaceRow) -> list[Text]:
        lines = []
        if result.stopped:
            lines.append(self.advised(conclusion(result), "warning"))
        elif self._finished and self._overlaid_result:
            lines.append(toned(_changes_since(self._overlaid_result, result), "primary"))
        for line in row_details(row):
            lines.append(self.advised(line, "error" if line == row.error else ""))
        for warning in result.warnings:
            lines.append(self.advised("! " + warning.message, "warning"))
        return lines

    def _show_notes(self, keep_place: bool = False) -> None:
        result = self.result
        row = self._row
        if result is None or row is None:
            return
        subtitle = "Enter shows details"
        if result.warnings:
            subtitle = f"! {plural(len(result.warnings), 'warning')}. {subtitle}"
        self.table.border_subtitle = subtitle
        self.notes.border_title = safe(row.target)
        is_trouble = bool(row.error or row.differs or result.stopped or self._overlaid_result)
        self._say(self._note_lines(result, row), is_trouble, keep_place)

    def _plotted_rows(self) -> list[tuple[RaceRow, str, int]]:
        """Return the present and the past rows of the selected shape, with names and styles."""
        row = self._row
        if self.result is None or row is None:
            return []
        shape = format_dims(row.dims)
        plotted = charts.styled(self.result.by_shape[shape])
        if past := self._overlaid_result:
            for style, past_row in enumerate(past.by_shape.get(shape, []), len(plotted)):
                plotted.append((past_row, printable(f"past {past_row.target}"), style))
        return plotted

    def _sweep_charts(self) -> list[Chart]:
        return charts.sweep_charts(self.result) if self.result else []

    def _charts(self) -> list[Chart]:
        sweeps = self._sweep_charts() if self._view == "sweep" else []
        if sweeps:
            return sweeps
        rows = self._plotted_rows()
        if self._view == "latency":
            return charts.distribution_charts(self.result, rows, self._log_scale)
        if self._view == "warm-up":
            return [charts.warmup_chart(rows), charts.warmup_histogram(rows)]
        return [charts.timeline_chart(rows), charts.streams_chart(rows)]

    def _show_plots(self) -> None:
        shown = self._charts()
        is_running = MEASURE in self.tasks.running
        self.set_class(self._view == "latency", "-latency")
        self.set_class(len(shown) > 2, "-three")
        for plot, chart in zip(self.plots, shown, strict=False):
            plot.placeholder = "Waiting for samples…" if is_running else "No samples yet"
            plot.show(chart)

    def _ask_to_export(self, result: Result, given: str | None) -> None:
        """Export what is on screen. With a past run overlaid, a report compares the two."""
        project = self.state.project
        past = self._overlaid_result
        targets = [row.target for row in result.targets]

        def write(file: ReportFile) -> None:
            write_result = exporter(file.path, project, targets, given, file.include_private)
            if past and file.is_report:
                changes = compare(past, result)
                private = file.include_private
                file.write_report(comparison_report(changes, past, result, include_private=private))
            else:
                write_result(result)

        if past:
            formats = f"The comparison with {past.id} as .html or .md, or this run as .json or .csv"
            ask_and_export(self, f"compare-{result.id}.html", write, self.fail, formats)
        else:
            formats = "A report as .html or .md, or the result as .json or .csv"
            ask_and_export(self, f"bench-{result.id}.html", write, self.fail, formats)

    def action_view(self) -> None:
        views = _VIEWS if self._sweep_charts() else _VIEWS_WITHOUT_SWEEP
        self._view = views[(_VIEWS.index(self._view) + 1) % len(views)]
        self._show_plots()

    def action_log_scale(self) -> None:
        self._view = "latency"
        self._log_scale = not self.plots[0].chart.x_log
        self._show_plots()
