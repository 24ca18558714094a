"""The search for the fastest right config, with candidates as they come in."""

from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.project.project import Project
from gpux_tui.tune import report
from gpux_tui.tune.options import TuneOptions, apply_options
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_tui.tune.saving import write_candidate, write_result
from gpux_tui.tune.search import search
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import safe, settings_line, toned
from gpux_tui.ui.dialogs import Choice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.messages import LayersRequested, WinnerChosen
from gpux_tui.ui.panes import tune_forms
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
    "size": Column("size", 7, right=True, spare=1),
    "outcome": Column("outcome", 10, grows=True),
}
_INCOMPLETE = "The search did not finish, so there is no best candidate. Press s to search again."
_LEVELS = {"best": "success", "rejected": "error", "finalist": "primary"}


def _invitation(project: Project | None) -> str:
    if project and project.task_entry.generates:
        return (
            "Press s to search weights of 4 and 8 bits, providers and threads. "
            "Press d to set the text and the maximum KL divergence, or o to set the goal."
        )
    search = "Press s to search providers, variants and threads. "
    if project and project.config.evaluation.data:
        return search + "Press d to change the data or the limit, or o to set the goal."
    return search + (
        "Quantized models need a way to be judged: press d to name your data, "
        "or o to set a minimum cosine similarity."
    )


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
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.setup_line = Line()
        self.first = self.table = LongTable("Candidates")
        self.plot = Plot(placeholder="No candidates yet")
        self.notes = TextView(title="Findings")
        self.options = self._searched_with = TuneOptions()
        self.standings = Standings()
        self.result: TuneResult | None = None
        self._stopped = False

    def compose(self) -> ComposeResult:
        yield from (self.setup_line, self.table, Horizontal(self.plot, self.notes))

    @property
    def selected(self) -> Candidate | None:
        return next(iter(self.standings.candidates[self.table.cursor :]), None)

    def reset(self) -> None:
        self.options = self._searched_with = TuneOptions()
        self._clear(_invitation(None))
        self.setup_line.show(self._setup_text)

    def on_project(self) -> None:
        self.setup_line.refresh()
        if not self.standings.candidates and MEASURE not in self.tasks.running:
            self._clear(_invitation(self.state.project))
        super().on_project()

    def _clear(self, message: str) -> None:
        self.result = None
        self.table.placeholder, self.table.border_title = message, "Candidates"
        self._stopped = False
        self._show(Standings())

    def _stop(self, if_empty: str) -> None:
        """Keep the candidates of a search that was cut short. None of them is the best."""
        if not self.standings.candidates:
            self._clear(if_empty)
            return
        self._stopped = True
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
        judge = tune_forms.judged_by(self.options, self.state.project)
        shapes = format_dims(self.options.dims)
        return settings_line(Goal=self.options.goal, **{"Judged by": judge}, Shapes=shapes)

    def action_start(self) -> None:
        self.when_open(self.start)

    def start(self, project: Project) -> None:
        options = self.options

        def work(job: Job) -> TuneResult:
            return search(project, options, job, partial(self.tasks.post, job, self._show))

        if self.measure(
            "Tuning", work, self._finish, partial(self._stop, "Cancelled. Press s to search again.")
        ):
            self._searched_with = options
            self._clear("Running the original model…")

    def _finish(self, result: TuneResult) -> None:
        self.result = result
        self._show(result)
        self.table.move_to(result.candidates.index(result.best))
        self.tell(
            report.conclusion(result, report.short_name(result.best))
            + " Press w to save it." * (not result.keeps_present),
            "success",
        )

    def _show(self, standings: Standings) -> None:
        self.standings, cells = standings, report.columns(standings)
        rows = [
            [
                toned(cell(each), _LEVELS.get(each.status, "") if name == "outcome" else "")
                for name, cell in cells.items()
            ]
            for each in standings.candidates
        ]
        columns = [_COLUMNS.get(name) or Column(name, 9, right=True) for name in cells]
        # Short names leave the room to the outcome, which is the longest text.
        longest = max(map(len, map(cells["target"], standings.candidates)), default=0)
        if longest <= self.table.size.width // 3:
            columns[list(cells).index("target")] = Column("target", max(longest, len("target")))
        self.table.show_rows(columns, rows)
        self.on_long_table_highlighted()

    def on_plot_picked(self, message: Plot.Picked) -> None:
        self.table.move_to(int(message.label.text) - 1)

    def on_long_table_highlighted(self) -> None:
        self.plot.show(report.trade_off_chart(self.standings, self.table.cursor))
        lines = [toned(_INCOMPLETE, "warning")] * self._stopped
        if chosen := self.selected:
            lines.append(safe(f"{self.table.cursor + 1}. {report.short_name(chosen)}", "bold"))
            lines += (self.advised(each) for each in report.describe(chosen, self.standings))
            lines.append(Text.assemble(("As a target: ", "dim"), safe(chosen.target)))
        if found := self.result:
            said = report.conclusion(found, report.short_name(found.best))
            lines += [Text(), safe(said, "bold"), *(self.advised(each) for each in found.notes)]
        self.notes.show(lines)

    def _choose(self, options: TuneOptions) -> None:
        options.check()
        self.options = options
        self.setup_line.refresh()

    def action_data(self) -> None:
        form, read = tune_forms.data_form, tune_forms.with_data
        if self.state.project and self.state.project.task_entry.generates:
            form, read = tune_forms.text_form, tune_forms.with_text
        self.ask(form(self.options), lambda values: self._choose(read(self.options, values)))

    def action_options(self) -> None:
        self.ask(
            tune_forms.options_form(self.options),
            lambda values: self._choose(tune_forms.with_options(self.options, values)),
        )

    def action_layers(self) -> None:
        if chosen := self.selected:
            options = self._searched_with
            self.send(LayersRequested(chosen.target, lambda p, job: apply_options(p, options, job)))
        else:
            self.tell("There is no candidate yet. Press s to search.")

    def action_write(self) -> None:
        found, chosen = self.result, self.selected
        if chosen is None or chosen.speedup is None:
            self.tell(
                "This candidate did not run."
                if chosen
                else "There is no result yet. Press s to search."
            )
            return
        saving = WinnerChosen(report.short_name(chosen), partial(write_candidate, candidate=chosen))
        if found and found.keeps_present and chosen.target == found.present:
            if self._searched_with.sets_evaluation:
                self.send(
                    WinnerChosen("The data, with its limit,", partial(write_result, result=found))
                )
            else:
                self.tell(report.conclusion(found))
        elif chosen.status == "rejected":
            question = Choice("This candidate is outside the limit", ["Cancel", "Save it anyway"])
            self.ask(question, lambda answer: self.send(saving) if answer else None)
        else:
            self.send(saving)
