"""The Bench pane: choosing a race, running it, and acting on its result."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims, format_ms, listing
from gpux_tui.bench.defaults import default_targets
from gpux_tui.bench.export import exporter
from gpux_tui.bench.history import past_results, store, stored_result
from gpux_tui.bench.race import BenchOptions, benchmark, times_task_workload
from gpux_tui.bench.report import conclusion, row_details
from gpux_tui.bench.results import Result
from gpux_tui.config.edits import set_target
from gpux_tui.datasets.dataset import DataRequest, names_data
from gpux_tui.generation.workload import USUAL_LENGTHS
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.shapes.dimensions import canonical_dims, free_dims, parse_dims
from gpux_tui.profile.divergence import Trace, trace
from gpux_tui.profile.report import describe_trace, growth_chart
from gpux_tui.project.project import Project
from gpux_tui.session.resolve import typed_target
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import settings_line
from gpux_tui.ui.dialogs import Choice, Field, Form, Notice, read_number
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import NodeChosen, WinnerChosen
from gpux_tui.ui.panes.results import ResultView
from gpux_widgets.frames import Horizontal, Vertical
from gpux_widgets.lines import Line

_MOST_PAST = 40
_MORE = 3  # times as long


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
        ("d", "setup", "Shapes", "Set dimensions or a sweep, a real input, and the budget"),
        ("w", "write", "Save winner", "Write the winning target into gpux.yml"),
        ("m", "more", "More", "Race again, and measure for three times as long"),
        ("v", "view", "Plots", "Switch the plots: latency, warm-up, over time, sweep"),
        ("h", "history", "History", "Compare this run with a past one"),
        ("y", "why", "Why", "Go to the node where the selected row fails or diverges"),
        ("l", "log_scale", "Log scale", "Switch the histogram's axis between linear and log"),
        ("c", "details", "Details", "Show all of the row, the warnings, and the log"),
        ("e", "export", "Export", "Write the result as JSON, CSV or Markdown"),
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.setup_line = Line()
        self.options = BenchOptions()

    def compose(self) -> ComposeResult:
        plots = Horizontal(self.plots[0], Vertical(*self.plots[1:]))
        yield from (self.setup_line, self.table, plots, self.notes)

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

    def _targets(self) -> list[str]:
        project, machine = self.state.project, self.state.machine
        if self.options.targets:
            return list(self.options.targets)
        if project and machine:
            return default_targets(project, machine)
        if project:
            return list(project.config.benchmark.targets)
        return [str(target) for target in machine.ready_targets()] if machine else []

    def _usual_dims(self, project: Project) -> dict[str, int]:
        if times_task_workload(project, self.options):
            return USUAL_LENGTHS
        usual = project.dims()
        return {name: usual[name] for name in free_dims(project.model.inputs)}

    def _dims_text(self) -> str:
        project = self.state.project
        if project is None:
            return ""
        sizes = {name: [size] for name, size in self._usual_dims(project).items()}
        sizes |= {
            **project.config.benchmark.dims,
            **{k: list(v) for k, v in self.options.dims.items()},
        }
        return " ".join(f"{name}={','.join(map(str, each))}" for name, each in sizes.items())

    def _setup_text(self, _width: int) -> Text:
        shapes = f"input {self.options.input}" if self.options.input else self._dims_text()
        stored = self.state.project and self.state.project.config.benchmark.data
        is_chosen = self.options.input or self.options.dims
        if data := self.options.sample.data or (None if is_chosen else stored):
            shapes = f"a sample of {data}"
        seconds = f"{self.options.budget:g}" if self.options.budget else ""
        return settings_line(
            Targets="  ".join(self._targets()) or "probing…",
            Shapes=shapes or "fixed",
            Seconds=seconds,
        )

    def start(self, project: Project) -> None:
        options = self.options

        def work(job: Job) -> Result:
            result = benchmark(project, options, job, partial(self.tasks.post, job, self._show))
            store(result, job)
            return result

        cancelled = partial(
            self._stop, "The run was cancelled.", "Cancelled. Press F5 to run it again."
        )
        if self.measure("Benchmark", work, self._finish, cancelled):
            self._clear("Starting…")

    def action_more(self) -> None:
        def again(project: Project) -> None:
            stored, options = project.config.benchmark, self.options
            if runs := options.runs or (None if options.budget else stored.runs):
                self.options = replace(options, runs=_MORE * runs)
            else:
                self.options = replace(options, budget=_MORE * (options.budget or stored.budget))
            self.setup_line.refresh()
            self.start(project)

        if MEASURE not in self.tasks.running:
            self.when_open(again)

    def action_targets(self) -> None:
        def choose(targets: list[str]) -> None:
            self.options = replace(self.options, targets=targets)
            self.setup_line.refresh()

        self.ask_targets(self._targets(), choose)

    def action_setup(self) -> None:
        shown, given = self._dims_text(), self.options.input or self.options.sample.data or ""

        def choose(values: list[str]) -> None:
            dims, given, budget = values
            project = self.state.project
            untouched = self._usual_dims(project) if project else {}
            typed = self.options.dims if dims == shown else parse_dims(dims.split())
            sizes = {  # a guessed size that was left as it stood is still a guess
                name: each
                for name, each in typed.items()
                if name in self.options.dims or [untouched.get(name)] != list(each)
            }
            is_data = bool(project and names_data(project, given))
            options = replace(
                self.options,
                dims={} if is_data else sizes,
                input=None if is_data else given or None,
                sample=DataRequest(given.removeprefix("@") if is_data else None),
                budget=read_number(budget, "The measuring time"),
                runs=None,
            )
            if project and not times_task_workload(project, options):
                canonical_dims(project.model.inputs, {n: each[0] for n, each in sizes.items()})
            self.options = options
            self.setup_line.refresh()

        form = Form(
            "Shapes and inputs",
            Field(
                "Dimensions, such as batch=1,8,32 for a sweep, or x=1x4 for a whole shape", shown
            ),
            Field("A real input (a file, JSON or text), or data to sample", given, "generated"),
            Field(
                "Seconds for each target and shape",
                f"{self.options.budget or ''}",
                "from gpux.yml, or 3",
            ),
        )
        self.ask(form, choose)

    def action_write(self) -> None:
        """With no winner, the selected row is offered, if its answer is right."""
        row, project = self._row, self.state.project
        if not (self._finished and self.result and row and project):
            self.tell("There is no result yet. Press F5 to race.")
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
        row, project, given = self._row, self.state.project, self.options.input
        if row and row.error_node:
            self.send(NodeChosen(row.error_node))
        elif row and row.differs and project:
            dims = {} if self.result and self.result.generates else row.dims

            def work(job: Job) -> Trace:
                return trace(
                    project,
                    typed_target(project, row.target),
                    make_inputs(project, dims, given, job=job),
                    job,
                )

            self.measure("Tracing", work, self._show_trace)
        else:
            self.tell("Select a row that differs, or that failed at a node.")

    def _show_trace(self, found: Trace) -> None:
        lines = describe_trace(found)
        self._say([self.advised(line) for line in lines], is_trouble=True)
        if found.divergence:
            self.plots[0].show(growth_chart(found.divergence))
            self.send(NodeChosen(found.divergence.node))
        self.tell(lines[0], "warning")

    def action_details(self) -> None:
        if (row := self._row) and self.result:
            lines = [
                *map(self.advice, row_details(row)),
                *(f"  {op}  {name}" for name, op in row.cpu_nodes[:2000]),
            ]
            lines += [self.advice(notice.message) for notice in self.result.warnings]
            self.app.push_screen(Notice(row.target, [*lines, row.log]))

    on_long_table_selected = action_details

    def action_history(self) -> None:
        def read(project: Project) -> None:
            self.work(
                "history",
                lambda job: list(itertools.islice(past_results(job, project.name), _MOST_PAST)),
                self._offer_history,
            )

        self.when_open(read)

    def _offer_history(self, results: list[Result]) -> None:
        def choose(index: int) -> None:
            if index:
                read = partial(stored_result, results[index - 1].id)
                self.work("history", read, lay_over)
            else:
                lay_over(None)

        def lay_over(past: Result | None) -> None:
            self.past = past
            if self.result is None and self.past and MEASURE not in self.tasks.running:
                self._finish(self.past)
            elif self.result:
                self._show(self.result)

        options = [
            f"{r.id}  " + listing([f"{t.target} {format_ms(t.median_ms)}" for t in r.targets], 3)
            for r in results
        ]
        self.ask(
            Choice("Past runs", ["No overlay" if results else "There are none yet", *options]),
            choose,
        )

    def action_export(self) -> None:
        def write(result: Result, values: list[str]) -> None:
            path = Path(values[0]).expanduser().absolute()
            targets = [row.target for row in result.targets]
            given = self.options.input or self.options.sample.data
            exporter(path, self.state.project, targets, given)(result)
            self.tell(f"Wrote {path}.", "success")

        if self.result and self._finished:
            self.ask(
                Form("Export", Field("A .json, .csv or .md file", f"bench-{self.result.id}.md")),
                partial(write, self.result),
            )
        else:
            self.tell("There is no result yet. Press F5 to race.")
