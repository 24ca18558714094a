"""One input on several targets. This work is done off the screen's thread."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from gpux_tui.accuracy.evaluator import Disagreement
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError, InputError, explain
from gpux_tui.base.jobs import Job, first_lines
from gpux_tui.base.text import format_ms, format_speed
from gpux_tui.batching.policy import row_count, split_rows
from gpux_tui.datasets.spans import Span
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example, Item, describe_item, with_text_read
from gpux_tui.inputs.sources import from_typed
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.inputs.text.tokenizing import Cuts
from gpux_tui.inputs.workloads import Inputs, given_inputs, make_inputs
from gpux_tui.outputs.ranking import LabelRanking, top_k
from gpux_tui.outputs.summaries import Summary, leaves, summarise
from gpux_tui.predict.sized_inputs import inputs_at_size
from gpux_tui.project.project import Project
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.shown_boxes import NumberedBox, numbered
from gpux_tui.tasks.task import AnyTask, Part, TaskError
from gpux_tui.tasks.thresholds import Thresholds
from gpux_tui.ui.panes.answers.input_fields import TypedInput
from gpux_tui.ui.panes.answers.photos import Photo, read_photo
from gpux_tui.ui.panes.answers.pictures import find_picture
from gpux_tui.ui.panes.answers.recordings import Passage, Sound, passages_of, read_sound, typed_row
from gpux_tui.ui.panes.answers.targets import ProjectTargets
from gpux_tui.workers.session import Outputs

TOP_CLASSES = 5
RECORDING_HINT = (
    "Type the name of an audio file, or a row of the data such as 3 or clips.csv:3, and press "
    "Enter. Or pick a file with ctrl+f."
)
_MAX_SUMMARIES = 100


@dataclass(frozen=True)
class Reply:
    """One target's answer. The reference is the first target that ran."""

    target: str
    note: str = ""  # This gives the target's time, or why it failed.
    summary: str = ""
    rankings: Sequence[LabelRanking] = ()
    text: str = ""  # This is the item's text, if the target or the reference marks spans in it.
    spans: Sequence[Span] = ()
    reference_spans: Sequence[Span] | None = None  # The reference's own reply has None.
    boxes: Sequence[NumberedBox] = ()
    passages: Sequence[Passage] = ()  # A transcript has at least one.
    differs: bool = False
    failed: bool = False


@dataclass(frozen=True)
class Attempt:
    """One input, and each target's reply to it."""

    title: str
    replies: list[Reply]
    picture: np.ndarray | None = None  # This is the image as the model sees it.
    inputs: Inputs | None = None
    summaries: list[Summary] = field(default_factory=list)  # These are of the reference's outputs.
    printed: Sequence[str] = ()  # The user's own task printed these lines.
    typed: str | None = None
    photo: Photo | None = None  # This is the original image, if the replies' boxes go on it.
    labels: Reply | None = None  # This holds the boxes that the data gives for the photo.
    sound: Sound | None = None
    label: str | None = None  # This is what the data says is spoken in the recording.


def _prediction_reply(
    task: AnyTask, target: str, note: str, item: Item | None, prediction: Any, expected: Any
) -> Reply:
    """Describe a prediction. `expected` is the reference's, or None for the reference itself."""
    reply = Reply(
        target,
        note,
        summary=task.summary(prediction),
        rankings=[task.ranking(prediction, TOP_CLASSES)],
        spans=task.spans(prediction),
        boxes=numbered(task.boxes(prediction)),
    )
    if expected is not None:
        reply = replace(
            reply,
            summary=task.contrast(prediction, expected),
            reference_spans=task.spans(expected),
            boxes=task.compared_boxes(prediction, expected),
            differs=not task.agrees_alone(prediction, expected),
        )
    if transcript := task.transcript(prediction):
        reference = None if expected is None else task.transcript(expected)
        reply = replace(reply, passages=passages_of(transcript, reference or transcript))
    if item is not None and (reply.spans or reply.reference_spans):
        text = with_text_read(task.project, item)
        if isinstance(text, str):
            reply = replace(reply, text=text)
    return reply


def _photo_for(task: AnyTask, item: Item | None, job: Job) -> Photo | None:
    return read_photo(task.project, item, job) if task.finds_boxes else None


def _first_row(feeds: Feeds, outputs: Outputs) -> Part:
    rows = row_count(feeds)
    if rows <= 1:
        return Example(feeds), outputs
    sizes = [1] * rows
    return Example(split_rows(feeds, sizes)[0]), split_rows(outputs, sizes)[0]


def _usable_task(project: Project, job: Job) -> AnyTask | None:
    """Return None if there is no task, or if it cannot answer. The tensors are then shown alone."""
    if not project.config.task:
        return None
    task = open_task(project)
    task.start(job)
    try:
        task.require_supported()
    except TaskError as error:
        job.warn(explain(error))
        return None
    return task


class _InputRunner:
    """Runs one input on one target after another, and compares each with the first that ran."""

    def __init__(
        self, project: Project, typed: TypedInput, thresholds: Thresholds, job: Job
    ) -> None:
        self._project = project
        self._job = job
        self._task = _usable_task(project, job)
        if self._task:
            self._task = self._task.with_thresholds(thresholds)
        self.row = typed_row(self._task, typed.text, job) if self._task else None
        self._item = self.row.item if self.row else self._read_item(typed)
        self._examples = self._preprocess(size=None)
        self.inputs = self._make_inputs(typed)  # There is one for each run of the model.
        self.reference_outputs: Outputs | None = None
        self._reference_prediction: Any = None

    def _read_item(self, typed: TypedInput) -> Item | None:
        """Return the text or the file that was typed, or None for tensors."""
        if typed.pair:
            return typed.text, typed.pair
        if not typed.text or self._task is None:
            return None
        items = self._task.typed_items(typed.text, self._job)
        if len(items) == 1 and not isinstance(items[0], Mapping):
            return items[0]
        return None

    def _preprocess(self, size: int | None) -> list[Example]:
        if self._task is None or self._item is None:
            return []
        examples = self._task.at_size(size).preprocess(self._item, self._job)
        cuts = Cuts()
        cuts.add_all(example.tokens for example in examples)
        cuts.report(self._project, self._job)
        return examples

    def _make_inputs(self, typed: TypedInput) -> list[Inputs]:
        project = self._project
        job = self._job
        if self._examples:
            return [given_inputs(project, example.feeds, job) for example in self._examples]
        if typed.pair:
            feeds = encode_texts(project, [(typed.text, typed.pair)], job)
        elif typed.text:
            feeds = from_typed(project, typed.text, job, words_are_text=True)
        elif self._task and self._task.transcribes:
            raise InputError("There is no recording.", RECORDING_HINT)
        else:
            return [make_inputs(project, {}, job=job)]
        return [given_inputs(project, feeds, job)]

    def photo(self) -> Photo | None:
        return _photo_for(self._task, self._item, self._job) if self._task else None

    def sound(self) -> Sound | None:
        return read_sound(self._task, self._item, self._job) if self._task else None

    def _at_size(self, size: int | None) -> tuple[list[Example], list[Inputs]]:
        """Return the examples and the inputs for a target, which may have an image size."""
        project = self._project.at_size(size)
        if project is self._project:
            return self._examples, self.inputs
        if examples := self._preprocess(size):
            return examples, [given_inputs(project, each.feeds, self._job) for each in examples]
        return [], [inputs_at_size(self._project, self.inputs[0], size, self._job)]

    def _task_reply(self, task: AnyTask, name: str, note: str, prediction: Any) -> Reply:
        expected = self._reference_prediction
        reply = _prediction_reply(task, name, note, self._item, prediction, expected)
        if expected is None:
            self._reference_prediction = prediction
        return reply

    def _tensor_reply(self, name: str, note: str, outputs: Outputs, runner: Runner) -> Reply:
        by_output = top_k(outputs, self._project.config.outputs, TOP_CLASSES)
        reply = Reply(name, note, rankings=list(itertools.chain(*by_output.values())))
        if self.reference_outputs is None:
            return reply
        judge = Judge(self._project, (), [self.reference_outputs])
        parity = judge.compare([outputs], runner.plan.arithmetic)
        return replace(reply, summary=parity.summary, differs=parity.status == "differ")

    def _answer_whole(self, task: AnyTask, item: Item, name: str, runner: Runner) -> Reply:
        """Let the task choose its runs, since the examples hold only the start of the item."""
        is_first_run = not runner.proven
        times_ms = []

        def run(feeds: Feeds) -> Outputs:
            outputs, run_ms = runner.run(feeds, self._job)
            times_ms.append(run_ms)
            return outputs

        def say(text: str, fraction: float | None) -> None:
            self._job.say(f"{runner.plan.target}: {text}", fraction)

        prediction = task.answer(item, run, self._job.with_progress(say))
        notes = [format_ms(sum(times_ms))]
        transcript = task.transcript(prediction)
        if transcript and times_ms:
            notes.append(f"{format_speed(1000 * transcript.seconds / sum(times_ms))} real time")
        if is_first_run and times_ms:
            notes.append("first run")
        return self._task_reply(task, name or str(runner.plan.target), ", ".join(notes), prediction)

    def run(self, name: str, runner: Runner) -> Reply:
        if self._task and self._task.runs_items_alone and self._item is not None:
            return self._answer_whole(self._task, self._item, name, runner)
        is_first_run = not runner.proven
        runs = []
        total_ms = 0.0
        examples, all_inputs = self._at_size(runner.plan.target.size)
        for index, inputs in enumerate(all_inputs):
            # Guessed sizes may be replaced by ones that run, which the next target must get too.
            all_inputs[index], outputs, run_ms = run_inputs(runner, inputs, self._job)
            runs.append(outputs)
            total_ms += run_ms
        name = name or str(runner.plan.target)
        note = format_ms(total_ms)
        if is_first_run:
            note += ", first run"
        if self._task and examples:
            prediction = self._task.predict(list(zip(examples, runs, strict=True)))
            reply = self._task_reply(self._task, name, note, prediction)
        elif self._task:
            part = _first_row(all_inputs[0].feeds, runs[0])
            reply = self._task_reply(self._task, name, note, self._task.predict([part]))
        else:
            reply = self._tensor_reply(name, note, runs[0], runner)
        if not self.reference_outputs:
            self.reference_outputs = runs[0]
        return reply


def _summaries(outputs: Outputs) -> Iterator[Summary]:
    for name, value in outputs.items():
        for leaf in leaves(name, value):
            yield summarise(*leaf)


def _title(typed: TypedInput, inputs: Inputs, is_shown: bool) -> str:
    text = typed.text
    is_json = text.startswith(("{", "["))
    if is_shown and not is_json:
        text = PurePath(text.removeprefix("@")).name
    if typed.pair:
        return describe_item((text, typed.pair))
    return text or inputs.remark.removeprefix(", on ")


def try_input(
    targets: ProjectTargets, typed: TypedInput, thresholds: Thresholds, job: Job
) -> Attempt:
    """Run an input on each target. Of several targets, one that fails costs only its own reply."""
    printed: list[str] = []
    job = job.with_output(first_lines(printed.append))
    input_runner = _InputRunner(targets.project, typed, thresholds, job)
    sound = input_runner.sound()
    replies = []
    for name in targets.names:
        try:
            runner = targets.runner(name, job)
            job.say("")
            replies.append(input_runner.run(name, runner))
        except GpuxError as error:
            if len(targets.names) == 1:
                raise
            replies.append(Reply(name, str(error), failed=True))
    inputs = input_runner.inputs[0]
    photo = input_runner.photo()
    picture = None if inputs.generated or photo else find_picture(inputs.feeds)
    title = _title(typed, inputs, is_shown=bool(photo or sound) or picture is not None)
    if row := input_runner.row:
        title = f"{describe_item(row.item)} ({row.place})"
        label = None if row.label is None else str(row.label)
        return Attempt(title, replies, inputs=inputs, sound=sound, label=label)
    summaries = _summaries(input_runner.reference_outputs or {})
    shown = list(itertools.islice(summaries, _MAX_SUMMARIES))
    return Attempt(title, replies, picture, inputs, shown, printed, typed.text, photo, sound=sound)


def _disagreement_in_words(reference: str, change: Disagreement) -> Attempt:
    replies = [Reply(reference, "reference", change.reference)]
    for target, answer in change.answers.items():
        replies.append(Reply(target, summary=answer, differs=True))
    return Attempt(f"{change.input}  (it goes on with {change.label})", replies)


def changed_row(evaluated: Evaluated, change: Disagreement, job: Job) -> Attempt:
    """Describe a row from the answers that the evaluation kept, without running a model."""
    evaluator = evaluated.evaluator
    task = evaluator.task
    reference = str(evaluator.reference)
    item = evaluator.item_at(change.row)
    if item is None:  # An evaluation on running text keeps no items.
        return _disagreement_in_words(reference, change)
    expected = evaluator.prediction_at(change.row, evaluator.answers[reference])
    replies = [_prediction_reply(task, reference, "reference", item, expected, None)]
    for standing in evaluated.result.targets:
        target = standing.target
        if target in evaluated.answers and not standing.is_reference:
            prediction = evaluator.prediction_at(change.row, evaluated.answers[target])
            reply = _prediction_reply(task, target, "", item, prediction, expected)
            reply = replace(reply, differs=target in change.answers)
            if reply.differs and task.finds_boxes:
                # Boxes may drift, which only the evaluation of all images shows.
                reply = replace(reply, summary=change.answers[target])
            replies.append(reply)
    if photo := _photo_for(task, item, job):
        label = evaluator.label_at(change.row)
        labels = None
        if label is not None:
            labels = Reply("labels", boxes=numbered(task.labelled_boxes(label, expected)))
        return Attempt(change.input, replies, photo=photo, labels=labels)
    if sound := read_sound(task, item, job):
        return Attempt(change.input, replies, sound=sound, label=evaluator.label_at(change.row))
    picture = None
    is_text = isinstance(item, str | tuple)
    if not is_text:
        picture = find_picture(task.preprocess(item, job.without_warnings())[0].feeds)
    title = change.input
    if change.label:
        title = f"Label {change.label}: {title}"
    return Attempt(title, replies, picture)
