"""The search for the fastest right config, with candidates as they come in."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.export import history_reads
from gpux_tui.project.project import Project
from gpux_tui.reports.saving import ReportFile
from gpux_tui.tune import report
from gpux_tui.tune.chart import trade_off_chart
from gpux_tui.tune.options import TuneOptions, apply_options
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_tui.tune.saving import write_candidate, write_result
from gpux_tui.tune.search import search
from gpux_tui.tune.search_report import SearchSetup, read_setup, search_report
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import safe, settings_line, toned
from gpux_tui.ui.dialogs import Choice, Form
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import LayersRequested, WinnerChosen
from gpux_tui.ui.panes import tune_forms
from gpux_tui.ui.panes.exporting import ask_and_export, dated_name
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.frames import Horizontal
from gpux_widgets.lines import Line, TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import Column, LongTable

_COLUMNS = {
    "#": Column("#", 2, right=True),
    "target": Column("target", 24, grows=True),
    "speed-up": Column("speed-up", 8, right=True),
    "p50": Column("p50", 8, right=True, spare=2),
    "saving": Column("saving", 6, right=True),
    "size": Column("size", 7, right=True, spare=1),
    "outcome": Column("outcome", 10, grows=True),
}
_FIGURE_WIDTH = 9
_INCOMPLETE = "The search did not finish, so there is no best candidate. Press s to search again."
_LEVELS = {"best": "success", "rejected": "error", "finalist": "primary"}


def _cell(heading: str, text: str, candidate: Candidate) -> Text:
    level = _LEVELS.get(candidate.status, "") if heading == "outcome" else ""
    return toned(text, level)


class TunePane(Pane):
    DEFAULT_CSS = (
        "TunePane { LongTable, Horizontal { height: 1fr; } TextView { width: 1fr; height: 1fr; } }"
    )
    SETTING_WORDS = {
        Setting.DATA: setting("Data form", "d"),
        Setting.COLUMN: setting("Data form", "d"),
        Setting.LABEL: setting("Data form", "d"),
        Setting.MAX_DROP: setting("limit", "d"),
        Setting.MAX_KL: setting("limit", "d"),
        Setting.METRIC: setting("metric", "d"),
        Setting.MIN_AGREEMENT: setting("minimum agreement", "d"),
        Setting.BUDGET: setting("seconds", "o"),
        Setting.DIM: setting("dimensions", "o"),
        Setting.CALIBRATION: setting("calibration folder", "o"),
        Setting.INPUT: setting("inputs", "o"),
        Setting.INPUTS: setting("inputs", "o"),
    }
    BINDINGS = keys(
        ("s", "start", "Search", "Start the search"),
        ("d", "data", "Data", "Set the data to judge on, and the limit"),
        ("o", "options", "Options", "Set the tolerance, shapes, inputs, goal and budget"),
        ("w", "write", "Save", "Write the selected candidate into gpux.yml"),
        ("m", "layers", "Layers", "Show the selected candidate's layers in the Model pane"),
        ("e", "export", "Export", "Write a report of the search, or JSON"),
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.setup_line = Line()
        self.table = LongTable("Candidates")
        self.first = self.table
        self.plot = Plot(placeholder="No candidates yet")
        self.notes = TextView(title="Findings")
        self.options = TuneOptions()
        self._searched_with = self.options
        self.standings = Standings()
        self.result: TuneResult | None = None
        self._best_so_far: TuneResult | None = None
        self._setup: SearchSetup | None = None
        self._is_incomplete = False

    def compose(self) -> ComposeResult:
        yield self.setup_line
        yield self.table
        yield Horizontal(self.plot, self.notes)

    @property
    def selected(self) -> Candidate | None:
        candidates = self.standings.candidates
        return candidates[self.table.cursor] if self.table.cursor < len(candidates) else None

    def reset(self) -> None:
        self.options = TuneOptions()
        self._searched_with = self.options
        self._clear(tune_forms.invitation(None))
        self.setup_line.show(self._setup_text)

    def on_project(self) -> None:
        self.setup_line.refresh()
        if not self.standings.candidates and MEASURE not in self.tasks.running:
            self._clear(tune_forms.invitation(self.state.project))
        super().on_project()

    def _clear(self, message: str) -> None:
        self.result = None
        self._best_so_far = None
        self.table.placeholder = message
        self.table.border_title = "Candidates"
        self._is_incomplete = False
        self._show(Standings())

    def _keep_best_so_far(self, result: TuneResult | None) -> None:
        self._best_so_far = result
        title = "Candidates"
        if result:
            number = result.candidates.index(result.best) + 1
            title += f" (Escape keeps number {number})"
        self.table.border_title = title

    def _cancel(self) -> None:
        if self._best_so_far:
            self._finish(self._best_so_far)
        else:
            self._stop("Cancelled. Press s to search again.")

    def _stop(self, message_if_empty: str) -> None:
        """Keep the candidates of a search that was cut short. None of them is the best."""
        if not self.standings.candidates:
            self._clear(message_if_empty)
            return
        self._is_incomplete = True
        self.table.border_title = "Candidates (incomplete)"
        for candidate in self.standings.candidates:
            if candidate.status == "best":
                candidate.status = "finalist"
        self._show(self.standings)

    def fail(self, error: Exception) -> None:
        if self.result is None and MEASURE not in self.tasks.running:
            self._stop("It did not run. Fix the cause below, then press s.")
        self.notes.show([self.advised(explain(error), "error")])

    def _setup_text(self, _width: int) -> Text:
        settings = {
            "Goal": self.options.goal,
            "Judged by": tune_forms.judged_by(self.options, self.state.project),
            "Shapes": format_dims(self.options.dims),
        }
        return settings_line(**settings)

    def action_start(self) -> None:
        self.when_trusted(self.start)

    def start(self, project: Project) -> None:
        options = self.options

        def keep_setup(setup: SearchSetup) -> None:
            self._setup = setup

        def work(job: Job) -> TuneResult:
            self.tasks.post(job, keep_setup, read_setup(project, options, job))
            on_update = partial(self.tasks.post, job, self._show)
            on_best_so_far = partial(self.tasks.post, job, self._keep_best_so_far)
            return search(project, options, job, on_update, on_best_so_far)

        has_started = self.measure("Tuning", work, self._finish, self._cancel)
        if has_started:
            self._searched_with = options
            self._clear("Running the original model…")

    def _finish(self, result: TuneResult) -> None:
        self.result = result
        self.table.border_title = "Candidates (stopped)" if result.stopped else "Candidates"
        self._show(result)
        self.table.move_to(result.candidates.index(result.best))
        message = report.conclusion(result, report.short_name(result.best))
        if not result.keeps_present:
            message += " Press w to save it."
        self.tell(message, "success")

    def _column(self, heading: str) -> Column:
        if heading == "target":
            names = [report.short_name(candidate) for candidate in self.standings.candidates]
            longest = max(map(len, names), default=0)
            # Short names leave the room to the outcome, which is the longest text.
            if longest <= self.table.size.width // 3:
                return Column(heading, max(longest, len(heading)))
        return _COLUMNS.get(heading) or Column(heading, _FIGURE_WIDTH, right=True)

    def _show(self, standings: Standings) -> None:
        self.standings = standings
        cell_texts = report.columns(standings)
        rows = []
        for candidate in standings.candidates:
            row = []
            for heading, cell_text in cell_texts.items():
                row.append(_cell(heading, self.advice(cell_text(candidate)), candidate))
            rows.append(row)
        self.table.show_rows([self._column(heading) for heading in cell_texts], rows)
        self._show_details()

    def _show_details(self) -> None:
        """Redraw the chart and the findings, which follow the selected candidate."""
        self.plot.show(trade_off_chart(self.standings, self.table.cursor))
        lines = []
        if self._is_incomplete:
            lines.append(toned(_INCOMPLETE, "warning"))
        if self.selected:
            lines += self._candidate_lines(self.selected)
        if self.result:
            lines += self._result_lines(self.result)
        self.notes.show(lines)

    def _candidate_lines(self, candidate: Candidate) -> list[Text]:
        title = safe(f"{self.table.cursor + 1}. {report.short_name(candidate)}", "bold")
        facts = [self.advised(fact) for fact in report.describe(candidate, self.standings)]
        target = Text.assemble(("As a target: ", "dim"), safe(candidate.target))
        return [title, *facts, target]

    def _result_lines(self, result: TuneResult) -> list[Text]:
        conclusion = report.conclusion(result, report.short_name(result.best))
        notes = [self.advised(note) for note in result.notes]
        return [Text(), safe(conclusion, "bold"), *notes]

    def on_plot_picked(self, message: Plot.Picked) -> None:
        number = int(message.label.text)
        self.table.move_to(number - 1)

    def on_long_table_highlighted(self) -> None:
        self._show_details()

    def _ask_for_options(
        self, form: Form, apply: Callable[[TuneOptions, list[str]], TuneOptions]
    ) -> None:
        def on_answer(values: list[str]) -> None:
            options = apply(self.options, values)
            options.check()
            self.options = options
            self.setup_line.refresh()

        self.ask(form, on_answer)

    def action_data(self) -> None:
        data_form = tune_forms.data_form_for(self.state.project)
        self._ask_for_options(data_form.build(self.options), data_form.apply)

    def action_options(self) -> None:
        self._ask_for_options(tune_forms.options_form(self.options), tune_forms.with_options)

    def action_layers(self) -> None:
        candidate = self.selected
        if candidate is None:
            self.tell("There is no candidate yet. Press s to search.")
            return
        options = self._searched_with

        def as_searched(project: Project, job: Job) -> Project:
            return apply_options(project, options, job)

        self.send(LayersRequested(candidate.target, as_searched))

    def action_export(self) -> None:
        result = self.result
        setup = self._setup
        if result is None or setup is None:
            self.tell("There is no result yet. Press s to search.")
            return
        project = self.state.project
        options = self._searched_with

        def write(file: ReportFile) -> None:
            inputs = [options.request.data, options.inputs, options.calibration]
            file.check(project, inputs=inputs, reads=history_reads())
            file.write(result, lambda: search_report(result, setup, file.include_private))

        ask_and_export(self, dated_name("tune"), write, self.fail)

    def action_write(self) -> None:
        candidate = self.selected
        result = self.result
        if candidate is None:
            self.tell("There is no result yet. Press s to search.")
        elif candidate.speedup is None:
            self.tell("This candidate did not run.")
        elif result and result.keeps_present and candidate.target == result.present:
            self._save_data_only(result)
        elif candidate.status == "rejected":
            self._ask_before_saving(candidate)
        else:
            self._save(candidate)

    def _save(self, candidate: Candidate) -> None:
        write = partial(write_candidate, candidate=candidate)
        self.send(WinnerChosen(report.short_name(candidate), write))

    def _ask_before_saving(self, candidate: Candidate) -> None:
        def on_answer(index: int) -> None:
            is_cancelled = index == 0
            if not is_cancelled:
                self._save(candidate)

        question = Choice("This candidate is outside the limit", ["Cancel", "Save it anyway"])
        self.ask(question, on_answer)

    def _save_data_only(self, result: TuneResult) -> None:
        if self._searched_with.sets_evaluation:
            write = partial(write_result, result=result)
            self.send(WinnerChosen("The data, with its limit,", write))
        else:
            self.tell(report.conclusion(result))
