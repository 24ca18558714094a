"""The Bench pane: choosing a race, running it, and acting on its result."""

import itertools
from dataclasses import replace
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims, format_ms, listing
from gpux_tui.bench.benchmark import BenchOptions, benchmark, pace_of
from gpux_tui.bench.defaults import default_targets
from gpux_tui.bench.history import past_results, store, stored_result
from gpux_tui.bench.report import conclusion, row_details
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.causes.explaining import explain_target
from gpux_tui.causes.explanation import Explanation
from gpux_tui.causes.questions import row_question
from gpux_tui.causes.report import headline
from gpux_tui.config.edits import set_target
from gpux_tui.profile.report import growth_chart
from gpux_tui.project.project import Project
from gpux_tui.session.resolve import typed_target
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import settings_line
from gpux_tui.ui.dialogs import Choice, Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import NodeChosen, WinnerChosen
from gpux_tui.ui.panes.bench_setup import SetupForm, inputs_text
from gpux_tui.ui.panes.results import ResultView
from gpux_tui.ui.panes.why_text import explanation_lines
from gpux_widgets.charts import Chart
from gpux_widgets.frames import Horizontal, Vertical
from gpux_widgets.lines import Line

_MAX_PAST_RESULTS = 40
_MAX_LISTED_TARGETS = 3
_MAX_LISTED_NODES = 2000
_LONGER_FACTOR = 3
_NO_RESULT = "There is no result yet. Press F5 to race."


def _history_entry(result: Result) -> str:
    times = [f"{row.target} {format_ms(row.median_ms)}" for row in result.targets]
    return f"{result.id}  {listing(times, _MAX_LISTED_TARGETS)}"


class BenchPane(ResultView):
    WIDE_FROM = 90
    DEFAULT_CSS = """
    BenchPane {
        LongTable { max-height: 35%; }
        Horizontal { height: 1fr; }
        Vertical { width: 1fr; }
        TextView { height: 5; display: none; }
        #third { display: none; }
    }
    BenchPane.-latency Vertical { display: none; }
    BenchPane.-troubled TextView { display: block; }
    BenchPane.-tall TextView { height: 7; display: block; }
    BenchPane.-wide.-latency { Vertical { display: block; } #main { width: 2fr; } }
    BenchPane.-three #third { display: block; }
    BenchPane.-explaining.-troubled { Horizontal { display: none; } TextView { height: 2fr; } }
    BenchPane.-explaining.-tracing.-tall Horizontal { display: block; }
    BenchPane.-explaining.-tracing.-tall Vertical { display: none; }
    """
    SETTING_WORDS = {
        Setting.TARGET: "t",
        Setting.BUDGET: setting("measuring time", "m"),
        Setting.DIM: setting("dimensions", "d"),
        Setting.INPUT: setting("input field", "d"),
        Setting.DATA: setting("input field", "d"),
    }
    BINDINGS = keys(
        ("t", "targets", "Targets", "Choose the targets"),
        (
            "d",
            "setup",
            "Shapes",
            "Set dimensions or a sweep, a real input, the budget and the goal",
        ),
        ("w", "write", "Save winner", "Write the winning target into gpux.yml"),
        ("m", "more", "More", "Race again, and measure for three times as long"),
        ("v", "view", "Plots", "Switch the plots: latency, warm-up, over time, sweep"),
        ("h", "history", "History", "Compare this run with a past one"),
        ("y", "why", "Why", "Say why the selected row is slower, faster or wrong; go to its node"),
        ("l", "log_scale", "Log scale", "Switch the histogram's axis between linear and log"),
        ("c", "details", "Details", "Show all of the row, the warnings, and the log"),
        ("e", "export", "Export", "Write a report of the result or the comparison, or JSON or CSV"),
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.setup_line = Line()
        self.options = BenchOptions()
        self._raced_options = self.options  # The user may change the options after a race.
        self._opened_from_history: Result | None = None
        self._explained: tuple[RaceRow, Explanation] | None = None

    def compose(self) -> ComposeResult:
        main_plot, *side_plots = self.plots
        yield self.setup_line
        yield self.table
        yield Horizontal(main_plot, Vertical(*side_plots))
        yield self.notes

    def reset(self) -> None:
        super().reset()
        self.options = BenchOptions()
        self._clear("Press F5 to race the targets, t to choose them, or d to set the shapes.")
        self.setup_line.show(self._setup_text)

    def on_project(self) -> None:
        super().on_project()
        self.setup_line.refresh()

    def on_machine(self) -> None:
        self.setup_line.refresh()

    def fail(self, error: Exception) -> None:
        if not self._finished and MEASURE not in self.tasks.running:
            self._stop(explain(error), "It did not run. Fix the cause below, then press F5.")
        self._say([self.advised(explain(error), "error")], is_trouble=True)

    # Choosing a race

    def _targets(self) -> list[str]:
        project = self.state.project
        machine = self.state.machine
        if self.options.targets:
            return list(self.options.targets)
        if project and machine:
            return default_targets(project, machine)
        if project:
            return list(project.config.benchmark.targets)
        if machine:
            return [str(target) for target in machine.ready_targets()]
        return []

    def _setup_text(self, _width: int) -> Text:
        return settings_line(
            Targets="  ".join(self._targets()) or "probing…",
            Shapes=inputs_text(self.state.project, self.options),
            Seconds=f"{self.options.budget:g}" if self.options.budget else "",
            Goal=self.options.goal or "",
        )

    def _set_options(self, options: BenchOptions) -> None:
        self.options = options
        self.setup_line.refresh()

    def action_targets(self) -> None:
        def choose(targets: list[str]) -> None:
            self._set_options(replace(self.options, targets=targets))

        self.ask_targets(self._targets(), choose)

    def action_setup(self) -> None:
        form = SetupForm(self.state.project, self.options)

        def choose(values: list[str]) -> None:
            self._set_options(form.read_options(self.state.project, self.options, values))

        self.ask(form, choose)

    # Running it

    def start(self, project: Project) -> None:
        options = self.options

        def work(job: Job) -> Result:
            on_update = partial(self.tasks.post, job, self._show)
            result = benchmark(project, options, job, on_update)
            store(result, job)
            return result

        def on_cancel() -> None:
            self._stop("The run was cancelled.", "Cancelled. Press F5 to run it again.")

        has_started = self.measure("Benchmark", work, self._finish, on_cancel)
        if has_started:
            self._raced_options = options
            self._clear("Starting…")

    def action_more(self) -> None:
        if MEASURE not in self.tasks.running:
            self.when_open(self._start_longer_race)

    def _start_longer_race(self, project: Project) -> None:
        pace = pace_of(project, self.options)
        if pace.runs:
            self._set_options(replace(self.options, runs=_LONGER_FACTOR * pace.runs))
        else:
            self._set_options(replace(self.options, budget=_LONGER_FACTOR * pace.budget))
        self.start(project)

    # Acting on its result

    def action_write(self) -> None:
        """Save the winner. If there is none, offer the selected row if its answer is right."""
        row = self._row
        project = self.state.project
        if not (self._finished and self.result and row and project):
            self.tell(_NO_RESULT)
            return

        def write(text: str) -> None:
            target = typed_target(project, text)
            self.send(WinnerChosen(text, partial(set_target, target=target, dims=row.dims)))

        if winner := self.result.winners.get(format_dims(row.dims)):
            self.attempt(write, winner)
        elif row.error or row.differs:
            self.tell(conclusion(self.result), "warning")
        else:
            question = [
                self.advice(conclusion(self.result)),
                f"Write the selected target, {row.target}, anyway?",
            ]
            self.ask(Notice("No winner", question, ["Write it"]), lambda _: write(row.target))

    def action_why(self) -> None:
        """Explain the selected row. Where that names a node, the next press goes there."""
        row = self._row
        result = self.result
        if not (self._finished and result and row):
            self.tell(_NO_RESULT)
            return
        explanation = self._shown_explanation
        divergence = explanation.trace.divergence if explanation and explanation.trace else None
        if row.error_node:
            self.send(NodeChosen(row.error_node))
        elif divergence:
            self.send(NodeChosen(divergence.node, divergence.part))
        else:
            self.when_open(partial(self._start_explaining, result, row))

    def _start_explaining(self, result: Result, row: RaceRow, project: Project) -> None:
        # A past result's options are not stored, so it gets the config's inputs and no trust.
        options = BenchOptions() if result is self._opened_from_history else self._raced_options
        options = replace(options, budget=self.options.budget, runs=self.options.runs)

        def work(job: Job) -> Explanation:
            return explain_target(row_question(project, result, row, options, job), job)

        self.measure(f"Explaining {row.target}", work, partial(self._show_explanation, result, row))

    def _show_explanation(self, result: Result, row: RaceRow, explanation: Explanation) -> None:
        if result is self.result:
            self._explained = (row, explanation)
            self._show_notes()
            self._show_plots()
        self.tell(headline(explanation))

    @property
    def _shown_explanation(self) -> Explanation | None:
        if self._explained is None:
            return None
        row, explanation = self._explained
        return explanation if row is self._row else None

    def _show_notes(self, keep_place: bool = False) -> None:
        super()._show_notes(keep_place)
        if explanation := self._shown_explanation:
            self.notes.border_title = "Why"
            self.notes.border_subtitle = "tab scrolls, v shows the plots"
            self._say(explanation_lines(explanation, self.advice), is_trouble=True)

    def _say(self, lines: list[Text], is_trouble: bool = False, keep_place: bool = False) -> None:
        explanation = self._shown_explanation
        self.set_class(explanation is not None, "-explaining")
        self.set_class(self._growth_chart is not None, "-tracing")
        if explanation is None:
            self.notes.border_subtitle = ""
        super()._say(lines, is_trouble, keep_place)

    @property
    def _growth_chart(self) -> Chart | None:
        explanation = self._shown_explanation
        if explanation and explanation.trace and explanation.trace.divergence:
            return growth_chart(explanation.trace.divergence)
        return None

    def _charts(self) -> list[Chart]:
        chart = self._growth_chart
        return [chart] if chart else super()._charts()

    def on_long_table_highlighted(self) -> None:
        if self._explained:
            self._show_plots()

    def action_view(self) -> None:
        if self._shown_explanation is None:
            super().action_view()
            return
        self._explained = None
        self._show_notes()
        self._show_plots()

    def action_details(self) -> None:
        row = self._row
        if row is None or self.result is None:
            return
        lines = [self.advice(line) for line in row_details(row)]
        lines += [f"  {op}  {name}" for name, op in row.cpu_nodes[:_MAX_LISTED_NODES]]
        lines += [self.advice(warning.message) for warning in self.result.warnings]
        lines.append(row.log)
        self.app.push_screen(Notice(row.target, lines))

    def on_long_table_selected(self) -> None:
        self.action_details()

    def action_history(self) -> None:
        self.when_open(self._read_history)

    def _read_history(self, project: Project) -> None:
        def work(job: Job) -> list[Result]:
            return list(itertools.islice(past_results(job, project.name), _MAX_PAST_RESULTS))

        self.work("history", work, self._offer_history)

    def _offer_history(self, results: list[Result]) -> None:
        def choose(index: int) -> None:
            if index == 0:
                self._overlay(None)
            else:
                # The listed results lack their samples, so the chosen one is read again.
                self.work("history", partial(stored_result, results[index - 1].id), self._overlay)

        first_entry = "No overlay" if results else "There are none yet"
        entries = [_history_entry(result) for result in results]
        self.ask(Choice("Past runs", [first_entry, *entries]), choose)

    def _overlay(self, past: Result | None) -> None:
        """Compare the result on screen with a past one. With none on screen, show the past one."""
        self.past = past
        if self.result:
            self._show(self.result)
        elif past and MEASURE not in self.tasks.running:
            self._opened_from_history = past
            self._finish(past)

    def action_export(self) -> None:
        if not (self.result and self._finished):
            self.tell(_NO_RESULT)
            return
        raced = self._raced_options
        self._ask_to_export(self.result, raced.input or raced.sample.data)
