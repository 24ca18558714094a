"""Trying the model: on one input, in a chat, or on a data file."""

from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.build.cases import record_case
from gpux_tui.datasets.dataset import DataRequest, names_data, typed_request
from gpux_tui.datasets.tables import TABLE_SUFFIXES
from gpux_tui.evaluate.evaluation import EvalOptions, Evaluated, evaluate
from gpux_tui.evaluate.report import headline
from gpux_tui.inputs.filenames import INPUT_SUFFIXES
from gpux_tui.inputs.text.feeds import reads_text, takes_strings
from gpux_tui.model.analysis.describing import describe_ports
from gpux_tui.project.project import Project
from gpux_tui.session.runner import Runner
from gpux_tui.ui.background import MEASURE, BackgroundJobs
from gpux_tui.ui.bars import safe, settings_line, toned
from gpux_tui.ui.dialogs import Field, Form, PathPicker, read_number, read_words
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.panes.trying.attempts import Attempt, Runners, attempt, changed_row
from gpux_tui.ui.panes.trying.chat import Said, Turn, converse
from gpux_tui.ui.panes.trying.transcript import Transcript
from gpux_tui.ui.panes.trying.views import RUN_FLAGS, attempt_lines, evaluation_lines
from gpux_widgets.frames import Horizontal
from gpux_widgets.lines import Line, TextView
from gpux_widgets.table import Cells, Column, LongTable

_MOST_HISTORY = 50
_INPUT_TEXTS = (("Input", "Text, JSON or a file's name"), ("Message", "Type, and press Enter"))
_CHAT_HINT = (
    "Type a message below. With two targets (ctrl+t), both answer side by side, and ≠ marks where "
    "their answers begin to differ. Escape stops an answer."
)


@dataclass(frozen=True)
class HistoryEntry:
    typed: str
    pair: str
    outcome: Attempt | Evaluated


class RunPane(Pane):
    DEFAULT_CSS = """
    RunPane {
        Horizontal { height: 3; }
        Input { height: 3; width: 1fr; padding: 0 1; }
        #input { width: 2fr; }
        TextView { height: 1fr; }
        LongTable { height: 25%; min-height: 5; }
        #figures, #chat { display: none; }
    }
    RunPane.-chat { #chat { display: block; } #output, LongTable { display: none; } }
    RunPane.-chat Horizontal { dock: bottom; }
    RunPane.-data { #figures { display: block; } #output { height: 8; } }
    RunPane.-data LongTable { display: none; }
    RunPane.-data.-tall { #output { height: 40%; } LongTable { display: block; } }
    RunPane.-data.-tall.-agreed LongTable, RunPane.-data.-agreed #output { display: none; }
    """
    SETTING_WORDS = RUN_FLAGS
    BINDINGS = keys(
        ("enter", "run", "Run", "Run the model on what you typed, or on generated inputs"),
        ("ctrl+t", "targets", "Targets", "Choose the targets to show side by side"),
        ("ctrl+e", "evaluate", "Evaluate", "Measure the targets on a data file"),
        ("ctrl+f", "pick", "Pick file", "Pick an input or a data file"),
        ("ctrl+n", "new_chat", "New chat", "Forget the conversation"),
        priority=True,
    )
    BINDINGS += keys(
        ("ctrl+r", "record", "Record case", "Keep this input and its answer as a test case")
    )
    BINDINGS += keys(
        ("up", "step(-1)", "Previous row", "Go up in the history, the chat, or the changed rows"),
        ("down", "step(1)", "Next row", "Go down in the history, the chat, or the changed rows"),
        show=False,
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.first = self.input = Input(placeholder=_INPUT_TEXTS[0][1], id="input")
        self.pair = Input(placeholder="Only for a pair")
        self.input.border_title, self.pair.border_title = "Input", "Second text"
        self.target_line = Line()
        self.figures = TextView(title="Evaluation", id="figures")
        self.output = TextView(title="Output", id="output")
        self.table = LongTable()
        self.chat = Transcript()
        self.targets: list[str] = []
        self.history: list[HistoryEntry] = []  # the newest first
        self.answer: Attempt | None = None  # the one that is shown
        self.evaluated: Evaluated | None = None  # while its rows are shown
        self._runners = Runners()
        self._form = [""] * 4  # as the last evaluation was asked for
        self._last: tuple[str, str] | None = None  # the input to run again after a reload

    def compose(self) -> ComposeResult:
        yield Horizontal(self.input, self.pair)
        yield from (self.target_line, self.figures, self.output, self.table, self.chat)

    def on_unmount(self) -> None:
        self._runners.close()

    def _unload(self) -> None:
        self.tasks.cancel("run")
        self._runners.close()
        self._runners = Runners()

    def reset(self) -> None:
        self._unload()
        self.input.value = self.pair.value = ""
        self.targets, self.history, self.answer, self._last = [], [], None, None
        self.pair.display, self._form = False, [""] * 4
        self.target_line.show(self._target_text)
        self.output.show([Text("Reading…", "dim")])
        self._show_history()
        self.figures.show([])
        self.chat.clear()

    @property
    def _generates(self) -> bool:
        return bool(
            hasattr(self, "state")
            and self.state.project
            and self.state.project.task_entry.generates
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in (("record", "pick") if self._generates else ("new_chat",))

    def _target_text(self, _width: int) -> Text:
        chosen = " ".join(self.targets) or "from gpux.yml (ctrl+t chooses others)"
        return settings_line(Targets=chosen)

    def on_project(self) -> None:
        project = self.state.project
        self._unload()
        if project is None:
            self.output.show([self.advised(self.state.problem, "error")])
        elif project.task_entry.generates:
            self._last = None
            self._show_history()
            if not self.chat.turns:
                self.chat.clear(_CHAT_HINT)
        elif self._last is not None and MEASURE not in self.tasks.running:
            self._try(*self._last, project)
        elif not self.history:
            self._show_hint(project)
        takes_pairs = bool(project and reads_text(project) and not takes_strings(project))
        self.pair.display = takes_pairs and not self._generates
        self.input.border_title, self.input.placeholder = _INPUT_TEXTS[self._generates]
        self.set_class(self._generates, "-chat")
        self.refresh_bindings()
        super().on_project()

    def _show_hint(self, project: Project) -> None:
        ports = [
            safe(f"{side:4}{name}  {dtype} {shape}")
            for side, name, dtype, shape in describe_ports(project.model)
        ]
        examples = [file.name for file in sorted(project.folder.glob("example.*"))]
        hint = "Type a sentence and press Enter." if reads_text(project) else "Press Enter to run."
        hint += f" Try {' or '.join(examples)}." if examples else ""
        hint += (
            " Press ctrl+e to measure its accuracy on a data file." if project.config.task else ""
        )
        self.output.show([safe(hint, "dim"), "", *ports])

    def fail(self, error: Exception) -> None:
        self._show_history()
        self.answer = None
        self.output.show([self.advised(explain(error), "error")])
        if self._generates:  # whose chat stands in the output's place
            super().fail(error)

    def action_run(self) -> None:
        if self.table.has_focus and self.table.count:
            self.table.action_select()
        else:
            self.when_open(self._start)

    def _start(self, project: Project) -> None:
        typed = self.input.value.strip()
        if project.task_entry.generates:
            self._say(typed, project)
        elif names_data(project, typed):
            self._evaluate(DataRequest(typed.removeprefix("@")), project)
        else:
            # The spaces at a text's ends are tokens for some models.
            has_pair = self.pair.display and self.pair.value.strip()
            self._try(
                self.input.value if typed else "", self.pair.value if has_pair else "", project
            )

    def _say(self, question: str, project: Project) -> None:
        self._show_history()
        if not question or "run" in self.tasks.shown:
            self.tell("It is still answering. Press Escape to stop it." * bool(question))
            return
        opening, runners, earlier = self.state.opening, self._runners, list(self.chat.turns)
        show = partial(self.chat.put, len(earlier))

        def open_runner(name: str, job: Job) -> Runner:
            return runners.open(project, name, job) if name else opening.runner(project, job)

        def work(job: Job) -> Turn:
            update = partial(self.tasks.post, job, show)
            return converse(project, open_runner, self.targets, earlier, question, update, job)

        def failed(error: Exception) -> None:
            self.input.value = self.input.value or question
            self.chat.put(
                len(earlier),
                Turn(question, [Said("", note=self.advice(explain(error)), failed=True)]),
            )

        self.input.value = ""
        self.tell("")
        show(Turn(question))
        self.tasks.start("run", work, show, failed, "Answering")

    def action_new_chat(self) -> None:
        self.tasks.cancel("run")
        self._show_history()
        self.chat.clear(_CHAT_HINT)

    def _try(self, typed: str, pair: str, project: Project) -> None:
        self._last = typed, pair
        work = partial(
            attempt, project, self.state.opening, self._runners, self.targets, typed, pair
        )
        self.work("run", work, lambda done: self._add(HistoryEntry(typed, pair, done)), "Running")

    def _evaluate(self, request: DataRequest, project: Project) -> None:
        work = partial(evaluate, project, EvalOptions(self.targets, request))
        if self.measure("Evaluation", work, lambda done: self._add(HistoryEntry("", "", done))):
            self._last = None
            self._unload()

    def _add(self, entry: HistoryEntry) -> None:
        """Only the newest evaluation is kept, since it holds every answer."""
        is_data = isinstance(entry.outcome, Evaluated)
        others = (e for e in self.history if not (is_data and isinstance(e.outcome, Evaluated)))
        self.history = [entry, *others][:_MOST_HISTORY]
        if isinstance(entry.outcome, Evaluated):
            self._show_evaluation(entry.outcome)
        else:
            self._show_history(cursor=0)
            self._show(entry.outcome)

    def _show(self, shown: Attempt) -> None:
        self.answer = shown
        self.output.show(lambda width: attempt_lines(shown, width, self.has_class("-tall")))

    def _history_row(self, index: int) -> Cells:
        outcome = self.history[index].outcome
        if isinstance(outcome, Evaluated):
            return safe(outcome.evaluator.name), safe(headline(outcome.result))
        first, differs = outcome.replies[0], any(r.differs or r.failed for r in outcome.replies)
        mark = toned("≠ ", "warning") if differs else Text()
        return safe(outcome.title), mark + safe(first.summary or first.note)

    def _show_history(self, cursor: int | None = None) -> None:
        self.evaluated = None
        self.remove_class("-data")
        self.set_class(self._generates, "-chat")
        self.output.border_title = "Output"
        self.table.border_title, self.table.placeholder = "History", "What you run is kept here."
        columns = [Column("", 20, grows=True), Column("", 24, grows=True)]
        self.table.show(columns, len(self.history), self._history_row, cursor)

    def _show_evaluation(self, evaluated: Evaluated) -> None:
        self.evaluated, self.answer, result = evaluated, None, evaluated.result
        self.add_class("-data").remove_class("-chat")
        self.set_class(not result.changes, "-agreed")
        compares = len(evaluated.answers) > 1 or not result.targets[0].is_reference
        ending = (
            "No answer changed." if compares else "Press ctrl+t to compare it with other targets."
        )
        last = [] if result.changes else ["", ending]
        self.figures.border_title = safe(headline(result))
        self.figures.show(lambda width: [*evaluation_lines(result, width), *last])

        has_lines = any(change.line for change in result.changes)

        def row(index: int) -> Cells:
            change = result.changes[index]
            answers = (change.reference, " | ".join(change.answers.values()))
            line = [str(change.line or "")] if has_lines else []
            return *line, *map(safe, (change.input, change.label or "", *answers))

        columns = [Column("line", 5, right=True)] if has_lines else []
        columns += [
            Column(result.terms.input, 14, grows=True),
            Column(result.terms.label, 14, spare=1),
        ]
        columns += [Column("reference", 22), Column("changed to", 22)]
        title = f"{plural(len(result.changes), 'row')} on which targets disagree"
        self.table.border_title = result.terms.selection or title
        self.table.show(columns, len(result.changes), row, cursor=0)

    def on_long_table_highlighted(self, message: LongTable.Highlighted) -> None:
        if self.evaluated and message.index < len(changes := self.evaluated.result.changes):
            place = f"{message.index + 1} of {len(changes)}"
            unit = self.evaluated.result.terms.counted
            self.output.border_title = f"Changed {unit} {place}; ↑ and ↓ step through them"
            work = partial(changed_row, self.evaluated, changes[message.index])
            self.tasks.start("run", work, self._show, super().fail)
        elif not self.evaluated and message.index < len(self.history):
            outcome = self.history[message.index].outcome
            if isinstance(outcome, Attempt):
                self._show(outcome)
            else:
                self.answer = None
                hint = Text("Press Tab to reach the history, then Enter to see its rows.", "dim")
                self.output.show(lambda w: [*evaluation_lines(outcome.result, w), hint])

    def on_long_table_selected(self, message: LongTable.Selected) -> None:
        """A past input goes back into its field, and a past evaluation shows its rows again."""
        entry = None if self.evaluated else self.history[message.index]
        if entry and isinstance(entry.outcome, Evaluated):
            self._show_evaluation(entry.outcome)
        elif entry:
            self.input.value, self.pair.value = entry.typed, entry.pair
            self.input.focus()

    def action_step(self, rows: int) -> None:
        if self.has_class("-chat"):
            self.chat.scroll_relative(y=rows, animate=False)
        else:
            self.table.action_move(rows)

    def action_targets(self) -> None:
        def choose(targets: list[str]) -> None:
            self.targets = targets
            self.target_line.refresh()
            self._unload()
            if self._last is not None:
                self.when_open(partial(self._try, *self._last))

        self.ask_targets(self.targets, choose)

    def action_evaluate(self) -> None:
        def start(values: list[str]) -> None:
            data, columns, labels, limit = values
            most = read_number(limit, "The number of rows", 10**9)
            request = typed_request(
                data or None, read_words(columns), int(most) if most else None, read_words(labels)
            )
            self._form = values
            self.when_open(partial(self._evaluate, request))

        project = self.state.project
        stored = project.config.evaluation.data if project else None
        stored = stored or "the built-in text" * self._generates
        titles = (
            ("A CSV, TSV, JSONL or .txt file, or a folder", stored or ""),
            ("Columns, if they have other names", "text=sentence label=class"),
            ("Labels, if they differ from the names of the classes", "pos=POSITIVE neg=NEGATIVE"),
            ("How many rows", "all"),
        )
        values = zip(titles, self._form, strict=True)
        self.ask(
            Form("Evaluate", *(Field(title, value, hint) for (title, hint), value in values)), start
        )

    def action_pick(self) -> None:
        def chosen(path: str) -> None:
            self.input.value, self.pair.value = f"@{path}", ""
            self.when_open(self._start)

        start = f"{self.state.opening.location.folder.as_posix()}/"
        suffixes = (*INPUT_SUFFIXES, *TABLE_SUFFIXES)
        self.ask(PathPicker("Pick an input or a data file", suffixes, start=start), chosen)

    def action_record(self) -> None:
        inputs, project = self.answer and self.answer.inputs, self.state.project
        if not inputs or project is None:
            self.tell("Run an input first.")
            return
        self.tasks.start(
            "record",
            partial(record_case, project, inputs.feeds),
            lambda path: self.tell(f"Recorded {path}.", "success"),
            super().fail,
            "Recording",
        )
