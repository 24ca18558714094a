"""Each target's prediction for one input, over a history of earlier inputs."""

from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.message import Message

from gpux_tui.base.errors import explain
from gpux_tui.build.cases import record_case
from gpux_tui.datasets.dataset import DataRequest, names_data
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.evaluate.report import headline
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from gpux_tui.inputs.text.feeds import reads_text, takes_strings
from gpux_tui.model.analysis.describing import describe_ports
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.ui.background import MEASURE
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.answers.attempt_view import AttemptView
from gpux_tui.ui.panes.answers.attempts import RECORDING_HINT, Attempt, try_input
from gpux_tui.ui.panes.answers.evaluation_view import evaluation_lines
from gpux_tui.ui.panes.answers.input_fields import InputFields, TypedInput
from gpux_tui.ui.panes.answers.targets import ChosenTargets
from gpux_tui.ui.panes.answers.view import RUN, AnswerView
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.table import Cells, Column, LongTable

_MAX_HISTORY_ENTRIES = 50
_HISTORY_COLUMNS = (Column("", 20, grows=True), Column("", 24, grows=True))
_EVALUATION_HINT = "Press Tab to reach the history, then Enter to see its rows."


@dataclass(frozen=True)
class _PastInput:
    typed: TypedInput
    attempt: Attempt


_HistoryEntry = _PastInput | Evaluated


def _history_cells(entry: _HistoryEntry) -> Cells:
    if isinstance(entry, Evaluated):
        return safe(entry.evaluator.name), safe(headline(entry.result))
    replies = entry.attempt.replies
    answer = safe(replies[0].summary or in_run_keys(replies[0].note))
    if any(reply.differs or reply.failed for reply in replies):
        answer = toned("≠ ", "warning") + answer
    return safe(entry.attempt.title), answer


def _examples(project: Project) -> list[str]:
    return [file.name for file in sorted(project.folder.glob("example.*"))]


def _first_hint(project: Project) -> list[Text | str]:
    """Say what to type, and list the model's inputs and outputs."""
    hint = "Type a sentence and press Enter." if reads_text(project) else "Press Enter to run."
    if project.task_code:
        name = project.task_code.file.name
        hint = f"Type a row for {name} as JSON, or a text or a file's name, and press Enter."
    elif task_of(project).finds_boxes:
        hint = "Type the name of an image and press Enter, or pick one with ctrl+f."
    elif task_of(project).transcribes:
        hint = RECORDING_HINT
    if examples := _examples(project):
        hint += f" Try {' or '.join(examples)}."
    if project.config.task:
        hint += " Press ctrl+e to measure its accuracy on a data file."
    lines: list[Text | str] = [safe(hint, "dim"), ""]
    for side, name, dtype, shape in describe_ports(project.model):
        lines.append(safe(f"{side:4}{name}  {dtype} {shape}"))
    return lines


class PredictionView(AnswerView):
    DEFAULT_CSS = """
    PredictionView {
        TextView { height: 1fr; }
        LongTable { height: 28%; min-height: 5; }
        &.-media LongTable { height: 16%; min-height: 3; }
    }
    """
    INPUT_TITLE = "Input"
    INPUT_HINT = "Text, JSON or a file's name"
    HIDDEN_ACTIONS = ("new_chat",)

    @dataclass
    class DataNamed(Message):
        """The user typed the name of a data file, in place of one input."""

        request: DataRequest

    @dataclass
    class EvaluationChosen(Message):
        evaluated: Evaluated

    def __init__(self, pane: Pane, fields: InputFields, targets: ChosenTargets) -> None:
        super().__init__(pane, fields, targets)
        self.output = AttemptView(pane, "Output", "output")
        self.table = LongTable("History", "What you run is kept here.")
        self.attempt: Attempt | None = None  # This is the one in the output.
        self._history: list[_HistoryEntry] = []  # The newest is first.
        self._last_input: TypedInput | None = None  # It runs again after a reload.
        self.finds_boxes = False
        self.shows_media = False  # A photo or a recording takes most of the pane, and scrolls.
        self.thresholds: dict[str, str] = {}  # These replace the config's, by their keys.

    def compose(self) -> ComposeResult:
        yield self.output
        yield self.table

    def reset(self) -> None:
        self.attempt = None
        self._last_input = None
        self.finds_boxes = False
        self.shows_media = False
        self.thresholds = {}
        self._history = []
        self.output.show([Text("Reading…", "dim")])
        self._show_history()

    def open(self, project: Project) -> None:
        self.finds_boxes = task_of(project).finds_boxes
        self.shows_media = self.finds_boxes or task_of(project).transcribes
        self.set_class(self.shows_media, "-media")
        if not self.finds_boxes:
            self.thresholds = {}
        is_measuring = MEASURE in self._pane.tasks.running
        if self._last_input and not is_measuring:
            self._run(self._last_input, project)
        elif not self._history:
            self.output.show(_first_hint(project))
            self.offer_example(project)

    def offer_example(self, project: Project) -> None:
        """Run the example image or recording, if the pane is on screen and is still unused."""
        pane = self._pane
        is_unused = not (self._history or self._last_input or self._fields.typed().text)
        is_free = pane.is_current and MEASURE not in pane.tasks.running
        if not (is_unused and is_free and self.shows_media):
            return
        suffixes = IMAGE_SUFFIXES if self.finds_boxes else AUDIO_SUFFIXES
        files = [name for name in _examples(project) if name.lower().endswith(suffixes)]
        if files:
            self._fields.fill(files[0])
            self._fields.text.select_all()  # What the user types next replaces it.
            self._run(TypedInput(files[0]), project)

    def takes_pairs(self, project: Project) -> bool:
        is_tokenized = reads_text(project) and not takes_strings(project)
        return is_tokenized and "text_pair" in task_of(project).columns

    def submit(self, project: Project) -> None:
        typed = self._fields.typed()
        name = typed.text.strip()
        if names_data(project, name):
            self._pane.send(self.DataNamed(DataRequest(name.removeprefix("@"))))
        else:
            self._run(typed, project)

    def follow_targets(self) -> None:
        if self._last_input:
            self._pane.when_open(partial(self._run, self._last_input))

    def forget_last_input(self) -> None:
        self._last_input = None

    def _run(self, typed: TypedInput, project: Project) -> None:
        def finish(attempt: Attempt) -> None:
            self._add_to_history(_PastInput(typed, attempt))
            self._show_attempt(attempt)
            self._pane.send(self.Updated())

        self._last_input = typed
        work = partial(try_input, self._targets_for(project), typed, self.thresholds)
        self._pane.work(RUN, work, finish, "Running")

    def add_evaluation(self, evaluated: Evaluated) -> None:
        """Put an evaluation in the history in place of any other, since each holds every answer."""
        self._history = [entry for entry in self._history if not isinstance(entry, Evaluated)]
        self._add_to_history(evaluated)

    def _add_to_history(self, entry: _HistoryEntry) -> None:
        self._history = [entry, *self._history][:_MAX_HISTORY_ENTRIES]
        self._show_history()

    def _show_history(self) -> None:
        def row(index: int) -> Cells:
            return _history_cells(self._history[index])

        self.table.show(_HISTORY_COLUMNS, len(self._history), row, cursor=0)

    def _show_attempt(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.output.show_attempt(attempt)

    def _show_past_evaluation(self, evaluated: Evaluated) -> None:
        self.attempt = None
        hint = Text(_EVALUATION_HINT, "dim")
        self.output.show(lambda width: [*evaluation_lines(evaluated.result, width), hint])

    def show_error(self, message: str) -> None:
        self.attempt = None
        self.output.show([self._pane.advised(message, "error")])

    def step(self, rows: int) -> None:
        self.table.action_move(rows)

    def on_long_table_highlighted(self, message: LongTable.Highlighted) -> None:
        if message.index >= len(self._history):  # The history has been cleared since.
            return
        entry = self._history[message.index]
        if isinstance(entry, Evaluated):
            self._show_past_evaluation(entry)
        else:
            self._show_attempt(entry.attempt)

    def on_long_table_selected(self, message: LongTable.Selected) -> None:
        """Put a past input back into its fields, or show the rows of a past evaluation."""
        entry = self._history[message.index]
        if isinstance(entry, Evaluated):
            self._pane.send(self.EvaluationChosen(entry))
        else:
            self._fields.fill(entry.typed.text, entry.typed.pair)
            self._fields.text.focus()

    def record_case(self) -> None:
        """Keep the input in the output as a test case, with its answer."""
        pane = self._pane
        attempt = self.attempt
        if attempt is None or attempt.inputs is None or pane.state.project is None:
            pane.tell("Run an input first.")
            return
        pane.tasks.start(
            "record",
            partial(record_case, pane.state.project, attempt.inputs.feeds, typed=attempt.typed),
            lambda path: pane.tell(f"Recorded {path}.", "success"),
            lambda error: pane.tell(explain(error), "error"),
            "Recording",
        )
