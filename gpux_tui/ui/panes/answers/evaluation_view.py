"""An evaluation's figures, and the rows on which its targets disagree."""

from collections.abc import Iterator, Sequence
from functools import partial

from rich.cells import cell_len, set_cell_size
from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.base.text import plural
from gpux_tui.bench.export import history_reads
from gpux_tui.evaluate import report
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.evaluate.evaluation_report import evaluation_report
from gpux_tui.evaluate.results import Evaluation
from gpux_tui.reports.saving import ReportFile
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.answers.attempt_view import AttemptView
from gpux_tui.ui.panes.answers.attempts import Attempt, changed_row
from gpux_tui.ui.panes.answers.view import RUN
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_tui.ui.panes.exporting import ask_and_export, dated_name
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.frames import Vertical
from gpux_widgets.lines import TextView
from gpux_widgets.table import Cells, Column, LongTable

_MAX_CLASSES = 10


def _table_line(row: Sequence[str], widths: Sequence[int], verdict_level: str = "") -> Text:
    """Align a row of the figures. Its last cell is the verdict."""
    *figures, verdict = map(set_cell_size, row, widths)
    line = Text(no_wrap=True)
    for figure in figures:
        line.append(figure + " " * report.GAP)
    return line.append_text(toned(verdict, verdict_level))


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]


def _class_lines(result: Evaluation) -> Iterator[Text | str]:
    table = report.class_table(result)
    if not table:
        return
    header, *rows = table[: 1 + _MAX_CLASSES]
    widths = _widths([header, *rows])
    yield safe(report.class_title(result, len(rows), len(table) - 1))
    header_line = _table_line(header, widths)
    header_line.style = "dim"
    yield header_line
    for row in rows:
        yield _table_line(row, widths)


def evaluation_lines(result: Evaluation, width: int) -> Iterator[Text | str]:
    """Yield a table with a row for each target, what failed, the classes, and the other notes."""
    header, *rows = report.table_rows(result, width)
    widths = _widths([header, *rows])
    header_line = _table_line(header, widths)
    header_line.style = "dim"
    yield header_line
    for target, row in zip(result.targets, rows, strict=True):
        if target.is_reference:
            yield _table_line(row, widths)
        else:
            yield _table_line(row, widths, "success" if target.passes else "error")
    for problem in result.problems:
        yield safe(in_run_keys(problem))
    yield from _class_lines(result)
    for note in result.notes[len(result.problems) :]:
        yield safe(in_run_keys(note), "dim")


def _figure_lines(evaluated: Evaluated, width: int) -> Iterator[Text | str]:
    result = evaluated.result
    yield from evaluation_lines(result, width)
    if result.changes:
        return
    yield ""
    has_compared = len(evaluated.answers) > 1 or not result.targets[0].is_reference
    if has_compared:
        yield "No answer changed."
    else:
        yield "Press ctrl+t to compare it with other targets."


class EvaluationView(Vertical):
    """The table of changed rows shows only in a tall pane, but the arrows always move in it."""

    DEFAULT_CSS = """
    EvaluationView {
        height: 1fr; display: none;
        #figures { height: 1fr; }
        #changed-row { height: 6; display: none; }
        LongTable { height: 22%; min-height: 5; display: none; }
        &.-changed #changed-row { display: block; }
        &.-media #figures { height: 4; }
        &.-media #changed-row { height: 1fr; }
    }
    """

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self._pane = pane
        self.figures = TextView(title="Evaluation", id="figures")
        self.changed_row = AttemptView(pane, id="changed-row")
        self.table = LongTable()
        self._evaluated: Evaluated | None = None
        self._attempt: Attempt | None = None  # This is the changed row on screen.
        self._wants_labels: bool | None = None  # Until the user chooses, a wide pane shows them.

    def compose(self) -> ComposeResult:
        yield self.figures
        yield self.changed_row
        yield self.table

    def show(self, evaluated: Evaluated) -> None:
        self._evaluated = evaluated
        result = evaluated.result
        self.set_class(bool(result.changes), "-changed")
        task = evaluated.evaluator.task
        self.set_class(bool(result.changes) and (task.finds_boxes or task.transcribes), "-media")
        self._attempt = None
        self.figures.border_title = safe(report.headline(result))
        self.figures.show(partial(_figure_lines, evaluated))
        self.changed_row.show([])
        self._list_changes(result)

    def forget(self) -> None:
        """Let go of the evaluation, which holds every answer."""
        if self._evaluated:
            self._evaluated = None
            self._attempt = None
            self.figures.show([])
            self.table.show_message("")

    def export(self) -> None:
        evaluated = self._evaluated
        if evaluated is None:
            return
        result = evaluated.result
        project = self._pane.state.project

        def write(file: ReportFile) -> None:
            targets = [target.target for target in result.targets]
            file.check(project, inputs=[result.data], targets=targets, reads=history_reads())
            private = file.include_private
            file.write(result, lambda: evaluation_report(evaluated, include_private=private))

        ask_and_export(self._pane, dated_name("eval"), write, self._tell_error)

    def _list_changes(self, result: Evaluation) -> None:
        has_line_numbers = any(change.line for change in result.changes)

        def row(index: int) -> Cells:
            change = result.changes[index]
            answers = " | ".join(change.answers.values())
            cells = [change.input, change.label or "", change.reference, answers]
            if has_line_numbers:
                cells.insert(0, str(change.line or ""))
            return [safe(cell) for cell in cells]

        columns = [
            Column(result.terms.input, 14, grows=True),
            Column(result.terms.label, 14, spare=1),
            Column("reference", 22),
            Column("changed to", 22, grows=self.has_class("-media")),
        ]
        if has_line_numbers:
            columns.insert(0, Column("line", 5, right=True))
        title = f"{plural(len(result.changes), 'row')} on which targets disagree"
        self.table.border_title = result.terms.selection or title
        self.table.show(columns, len(result.changes), row, cursor=0)

    def step(self, rows: int) -> None:
        self.table.action_move(rows)

    def on_long_table_highlighted(self, message: LongTable.Highlighted) -> None:
        evaluated = self._evaluated
        if evaluated is None or message.index >= len(evaluated.result.changes):
            return
        changes = evaluated.result.changes
        unit = evaluated.result.terms.counted
        position = f"{message.index + 1} of {len(changes)}"
        self.changed_row.border_title = f"Changed {unit} {position}; ↑ and ↓ step through them"
        work = partial(changed_row, evaluated, changes[message.index])
        self._pane.tasks.start(RUN, work, self._show_changed_row, self._tell_error)

    def _show_changed_row(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.changed_row.show_attempt(attempt, self._shows_labels)
        self._pane.refresh_bindings()

    @property
    def has_labelled_boxes(self) -> bool:
        return self._attempt is not None and self._attempt.labels is not None

    @property
    def _shows_labels(self) -> bool:
        if self._wants_labels is None:
            return self._pane.has_class("-wide")
        return self._wants_labels

    def toggle_labels(self) -> None:
        self._wants_labels = not self._shows_labels
        if self._attempt:
            self._show_changed_row(self._attempt)

    def _tell_error(self, error: Exception) -> None:
        self._pane.tell(explain(error), "error")
