"""The Run pane: the targets' answers to one input, in a chat, or on a data file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.datasets.boxes.yolo import YAML_SUFFIXES
from gpux_tui.datasets.dataset import DataRequest, typed_request
from gpux_tui.datasets.opening import TABLE_SUFFIXES
from gpux_tui.evaluate.evaluation import EvalOptions, Evaluated, evaluate
from gpux_tui.inputs.filenames import AUDIO_SUFFIXES, INPUT_SUFFIXES
from gpux_tui.project.project import Project
from gpux_tui.tasks.thresholds import THRESHOLDS, with_thresholds
from gpux_tui.ui.background import BackgroundJobs
from gpux_tui.ui.bars import settings_line
from gpux_tui.ui.dialogs import Field, Form, PathPicker, read_number, read_words
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes.answers.chat_view import ChatView
from gpux_tui.ui.panes.answers.evaluation_view import EvaluationView
from gpux_tui.ui.panes.answers.input_fields import InputFields
from gpux_tui.ui.panes.answers.prediction_view import PredictionView
from gpux_tui.ui.panes.answers.targets import ChosenTargets
from gpux_tui.ui.panes.answers.view import RUN, AnswerView
from gpux_tui.ui.panes.answers.wording import RUN_PANE_WORDS
from gpux_tui.ui.panes.pane import Pane
from gpux_widgets.lines import Line
from gpux_widgets.table import LongTable

_MAX_ROWS = 10**9


@dataclass(frozen=True)
class _EvaluationForm:
    """The text in each field of the Evaluate form."""

    data: str = ""
    columns: str = ""
    labels: str = ""
    limit: str = ""
    metric: str = ""

    def dialog(self, project: Project | None) -> Form:
        kinds = "A table (CSV, JSON, Parquet, .xlsx, .npz), a text file or a folder"
        columns_hint = "text=sentence label=class"
        labels_hint = "pos=POSITIVE neg=NEGATIVE"
        metric_hint = "the model's default, or such as macro_f1"
        if project and project.task_entry.labels_boxes:
            kinds = "COCO's JSON, YOLO's data.yaml, a folder of images or a table"
            columns_hint = "image=photo label=objects"
            labels_hint = "van=car, or van= to leave it out"
            metric_hint = "map"
        if project and project.task_entry.takes_audio:
            kinds = "A table that lists recordings, or a folder of them"
            columns_hint = "audio=path label=sentence"
            labels_hint = "none for transcripts"
            metric_hint = "wer, or cer"
        return Form(
            "Evaluate",
            Field(kinds, self.data, _default_data(project)),
            Field("Columns, if they have other names", self.columns, columns_hint),
            Field("Labels, if they differ from the names of the classes", self.labels, labels_hint),
            Field("How many rows", self.limit, "all"),
            Field("The metric", self.metric, metric_hint),
        )

    def request(self) -> DataRequest:
        number = read_number(self.limit, "The number of rows", _MAX_ROWS)
        limit = int(number) if number else None
        columns = read_words(self.columns)
        labels = read_words(self.labels)
        return typed_request(self.data or None, columns, limit, labels, metric=self.metric)


def _default_data(project: Project | None) -> str:
    """Name the data that an evaluation uses when the form names none."""
    if project is None:
        return ""
    if project.config.evaluation.data:
        return project.config.evaluation.data
    if project.task_entry.has_built_in_data:
        return "the built-in text"
    return ""


def _thresholds_form(project: Project, chosen: Mapping[str, str]) -> Form:
    settings = project.config.postprocessing
    usual_iou = "the usual one for the model"
    if settings.iou_threshold is not None:
        usual_iou = f"{settings.iou_threshold:g}"
    return Form(
        "Thresholds (an evaluation uses those in gpux.yml)",
        Field(
            "Score: the lowest that a box may have, from 0 to 1",
            chosen.get("score_threshold", ""),
            f"{settings.score_threshold:g}",
        ),
        Field(
            "IoU: a box is dropped if it overlaps a better one by more",
            chosen.get("iou_threshold", ""),
            usual_iou,
        ),
    )


class RunPane(Pane):
    """Passes what the user types to the view that suits the model.

    An evaluation is shown in that view's place, until the view has something new.
    """

    DEFAULT_CSS = """
    RunPane.-tall EvaluationView #changed-row { height: 35%; }
    RunPane.-tall EvaluationView.-media #figures { height: 22%; }
    RunPane.-tall EvaluationView.-media #changed-row { height: 1fr; }
    RunPane.-tall EvaluationView.-media LongTable { height: 6; }
    RunPane.-tall EvaluationView.-changed LongTable { display: block; }
    """
    SETTING_WORDS = RUN_PANE_WORDS
    BINDINGS = keys(
        ("enter", "run", "Run", "Run the model on what you typed, or on generated inputs"),
        ("ctrl+l", "labels", "Labels", "Show or hide the labelled boxes of a changed image"),
        ("ctrl+t", "targets", "Targets", "Choose the targets to show side by side"),
        ("ctrl+e", "evaluate", "Evaluate", "Measure the targets on a data file"),
        ("ctrl+k", "thresholds", "Thresholds", "Set a detector's score and IoU thresholds"),
        ("ctrl+f", "pick", "Pick file", "Pick an input or a data file"),
        ("ctrl+g", "export", "Export", "Write a report of the evaluation, or JSON"),
        ("ctrl+n", "new_chat", "New chat", "Forget the conversation"),
        priority=True,
    )
    BINDINGS += keys(
        ("ctrl+r", "record", "Record case", "Keep this input and its answer as a test case")
    )
    BINDINGS += keys(
        ("up", "step(-1)", "Previous row", "Go up in the history, the chat, or the changed rows"),
        ("down", "step(1)", "Next row", "Go down in the history, the chat, or the changed rows"),
        ("pageup", "page(-1)", "Page up", "Scroll up in images, boxes or transcripts"),
        ("pagedown", "page(1)", "Page down", "Scroll down in images, boxes or transcripts"),
        show=False,
    )

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.fields = InputFields()
        self.first = self.fields.text
        self.targets = ChosenTargets()
        self.target_line = Line()
        self.predictions = PredictionView(self, self.fields, self.targets)
        self.chat = ChatView(self, self.fields, self.targets)
        self.evaluation = EvaluationView(self)
        self.view: AnswerView = self.predictions
        self._shown: AnswerView | EvaluationView = self.view
        self._form = _EvaluationForm()

    def compose(self) -> ComposeResult:
        yield self.fields
        yield self.target_line
        yield self.predictions
        yield self.chat
        yield self.evaluation

    def enter(self) -> None:
        super().enter()
        if self.state.project and self._shown is self.predictions:
            self.predictions.offer_example(self.state.project)

    def on_unmount(self) -> None:
        self.targets.unload()

    def _unload(self) -> None:
        self.tasks.cancel(RUN)
        self.targets.unload()

    def _view_for(self, project: Project | None) -> AnswerView:
        if project and project.task_entry.generates:
            return self.chat
        return self.predictions

    def _choose_view(self) -> None:
        view = self._view_for(self.state.project)
        if view is not self.view:
            self.view = view
            self._show_view()
        self.fields.set_title(view.INPUT_TITLE, view.INPUT_HINT)
        self.refresh_bindings()

    def _show(self, shown: AnswerView | EvaluationView) -> None:
        # Keys would no longer reach the pane if the focused widget were hidden.
        if shown is not self._shown and self._shown.has_focus_within:
            self.enter()
        self._shown = shown
        for view in (self.predictions, self.chat, self.evaluation):
            view.display = view is shown
        self.target_line.update()
        self.refresh_bindings()

    def _show_view(self) -> None:
        self._show(self.view)
        self.fields.set_class(self.view.HAS_INPUT_BELOW, "-below")
        self.evaluation.forget()

    def _show_evaluation(self, evaluated: Evaluated) -> None:
        self._show(self.evaluation)
        self.fields.remove_class("-below")
        self.evaluation.show(evaluated)

    def on_answer_view_updated(self) -> None:
        self._show_view()

    def reset(self) -> None:
        self._unload()
        self.targets.names = []
        self.target_line.show(self._target_text)
        self._form = _EvaluationForm()
        self.fields.fill("")
        self.fields.allow_pair(False)
        self.predictions.reset()
        self.chat.reset()
        self._choose_view()
        self._show_view()

    def on_project(self) -> None:
        self._unload()
        self._choose_view()
        project = self.state.project
        if project is None:
            self.view.show_error(self.state.problem or "")
        else:
            self.fields.allow_pair(self.view.takes_pairs(project))
            self.view.open(project)
            self.refresh_bindings()
        super().on_project()

    def _target_text(self, _width: int) -> Text:
        chosen = " ".join(self.targets.names) or "from gpux.yml (ctrl+t chooses others)"
        thresholds = self.predictions.thresholds if self._shown is self.predictions else {}
        return settings_line(
            Targets=chosen,
            Score=thresholds.get("score_threshold", ""),
            IoU=thresholds.get("iou_threshold", ""),
        )

    def fail(self, error: Exception) -> None:
        self._show_view()
        self.view.show_error(explain(error))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "export":
            return self._shown is self.evaluation
        if action == "page":
            return self.predictions.shows_media
        if action == "labels":
            return self.evaluation.has_labelled_boxes
        if action == "thresholds":
            # An evaluation is a record of the project, so it keeps to the config's thresholds.
            return self._shown is self.predictions and self.predictions.finds_boxes
        return action not in self.view.HIDDEN_ACTIONS

    def action_run(self) -> None:
        focused = self.screen.focused
        if isinstance(focused, LongTable) and focused.count:
            focused.action_select()
        else:
            self.when_trusted(self._submit)

    def _submit(self, project: Project) -> None:
        # The view is looked up only now, since it may have changed while the project was read.
        self.view.submit(project)

    def action_step(self, rows: int) -> None:
        self._shown.step(rows)

    def action_page(self, pages: int) -> None:
        if self._shown is self.evaluation:
            self.evaluation.changed_row.turn_pages(pages)
        else:
            self.predictions.output.turn_pages(pages)

    def action_targets(self) -> None:
        def choose(names: list[str]) -> None:
            self.targets.names = names
            self.target_line.refresh()
            self._unload()
            self.view.follow_targets()

        self.ask_targets(self.targets.names, choose)

    def action_thresholds(self) -> None:
        def choose(project: Project, values: list[str]) -> None:
            given = {key: value for key, value in zip(THRESHOLDS, values, strict=True) if value}
            with_thresholds(project, given)  # This raises for a value that is no threshold.
            self.predictions.thresholds = given
            self.target_line.update()
            self.predictions.follow_targets()

        def ask(project: Project) -> None:
            form = _thresholds_form(project, self.predictions.thresholds)
            self.ask(form, partial(choose, project))

        self.when_open(ask)

    def action_labels(self) -> None:
        self.evaluation.toggle_labels()

    def action_pick(self) -> None:
        def run_file(path: str) -> None:
            self.fields.fill(f"@{path}")
            self.when_trusted(self._submit)

        start = f"{self.state.opening.location.folder.as_posix()}/"
        suffixes = (*INPUT_SUFFIXES, *AUDIO_SUFFIXES, *TABLE_SUFFIXES, *YAML_SUFFIXES)
        self.ask(PathPicker("Pick an input or a data file", suffixes, start=start), run_file)

    def action_export(self) -> None:
        self.evaluation.export()

    def action_record(self) -> None:
        self.predictions.record_case()

    def action_new_chat(self) -> None:
        self.chat.start_again()

    def action_evaluate(self) -> None:
        def start(values: list[str]) -> None:
            form = _EvaluationForm(*values)
            request = form.request()
            self._form = form
            self.when_trusted(partial(self._evaluate, request))

        self.ask(self._form.dialog(self.state.project), start)

    def on_prediction_view_data_named(self, message: PredictionView.DataNamed) -> None:
        self.when_trusted(partial(self._evaluate, message.request))

    def on_prediction_view_evaluation_chosen(
        self, message: PredictionView.EvaluationChosen
    ) -> None:
        self._show_evaluation(message.evaluated)

    def _evaluate(self, request: DataRequest, project: Project) -> None:
        def finish(evaluated: Evaluated) -> None:
            self.predictions.add_evaluation(evaluated)
            self._show_evaluation(evaluated)

        work = partial(evaluate, project, EvalOptions(self.targets.names, request))
        has_started = self.measure("Evaluation", work, finish)
        if has_started:
            self.predictions.forget_last_input()
            self._unload()
