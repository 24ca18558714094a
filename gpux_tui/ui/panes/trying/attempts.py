"""One input on several targets: what the Run pane shows, made off the screen's thread."""

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from gpux_tui.accuracy.evaluator import Disagreement
from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms
from gpux_tui.batching.policy import row_count, split_rows
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example, Item, describe_item, typed_items, with_text_read
from gpux_tui.inputs.sources import from_typed
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.inputs.text.tokenizing import Cuts
from gpux_tui.inputs.workloads import Inputs, given_inputs, make_inputs
from gpux_tui.outputs.ranking import LabelRanking, top_k
from gpux_tui.outputs.summaries import Summary, leaves, summarise
from gpux_tui.project.project import Project
from gpux_tui.session.resolve import typed_target
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask, Span
from gpux_tui.ui.state import Opening
from gpux_tui.workers.session import Outputs

_MOST_TENSORS = 100
_TOP = 5


@dataclass(frozen=True)
class Reply:
    """What one target says."""

    target: str
    note: str = ""  # its time, or why it failed
    summary: str = ""
    rankings: Sequence[LabelRanking] = ()
    text: str = ""  # This is the item's text, where the task marks spans in it.
    spans: Sequence[Span] = ()
    differs: bool = False  # from the first target
    failed: bool = False


@dataclass(frozen=True)
class Attempt:
    title: str
    replies: list[Reply]
    picture: np.ndarray | None = None  # height, width and RGB, as the model sees it
    inputs: Inputs | None = None
    summaries: list[Summary] = field(default_factory=list)  # of the first target's outputs


class Runners:
    """The chosen targets, which stay loaded for as long as the project is the same."""

    def __init__(self) -> None:
        self._runners: dict[str, Runner] = {}
        self._loading = threading.Lock()
        self._closed = False

    def open(self, project: Project, text: str, job: Job) -> Runner:
        with self._loading:
            if text not in self._runners:
                target = typed_target(project, text)
                self._runners[text] = Runner(project, job, target, strict=True, hold=True)
            runner = self._runners[text]
        if self._closed:  # during the load
            runner.close()
        return runner

    def close(self) -> None:
        self._closed = True
        for runner in list(self._runners.values()):
            runner.close()


def _picture(feeds: Feeds) -> np.ndarray | None:
    for tensor in feeds.values():
        if getattr(tensor, "ndim", 0) == 4 and tensor.size and tensor.dtype.kind in "fu":
            pixels = tensor[0].transpose(1, 2, 0) if tensor.shape[1] in (1, 3) else tensor[0]
            if pixels.shape[2] in (1, 3) and np.isfinite(pixels).all():
                pixels = pixels.astype(np.float64) - pixels.min()
                scaled = (255 * pixels / (pixels.max() or 1)).astype(np.uint8)
                return np.broadcast_to(scaled, (*pixels.shape[:2], 3))
    return None


def _reply(
    task: AnyTask, target: str, note: str, item: Item | None, prediction: Any, first: Any
) -> Reply:
    """Describe a prediction, beside that of the first target if there is one."""
    reply = Reply(target, note, task.summary(prediction), [task.ranking(prediction, _TOP)])
    text = None if item is None else with_text_read(item)
    if isinstance(text, str) and (spans := task.spans(prediction)):
        reply = replace(reply, text=text, spans=spans)
    if first is None:
        return reply
    differs = not task.agrees_alone(prediction, first)
    return replace(reply, summary=task.contrast(prediction, first), differs=differs)


def _first_row(feeds: Feeds, outputs: Outputs) -> tuple[Example, Outputs]:
    rows = row_count(feeds)
    if rows <= 1:
        return Example(feeds), outputs
    return Example(split_rows(feeds, [1] * rows)[0]), split_rows(outputs, [1] * rows)[0]


class _Round:
    """One input on one target after another. Each is compared with the first that ran."""

    def __init__(self, project: Project, typed: str, pair: str, job: Job) -> None:
        self._project = project
        self._job = job
        self._task = open_task(project) if project.config.task else None
        self._item = self._read_item(typed, pair)
        self._examples: list[Example] = []
        if self._task and self._item is not None:
            self._examples = self._task.preprocess(self._item, job)
            cuts = Cuts()
            cuts.add_all(example.tokens for example in self._examples)
            cuts.report(project, job)
        self.inputs = self._make_inputs(typed, pair)
        self.outputs: Outputs | None = None  # These are the first target's.
        self._first_prediction: Any = None

    def _read_item(self, typed: str, pair: str) -> Item | None:
        """Return the text or the file that was typed, or None for tensors."""
        if pair:
            return typed, pair
        if not (typed and self._task):
            return None
        items = typed_items(self._project, typed, self._job)
        if len(items) == 1 and not isinstance(items[0], Mapping):
            return items[0]
        return None

    def _make_inputs(self, typed: str, pair: str) -> list[Inputs]:
        project = self._project
        job = self._job
        if self._examples:
            return [given_inputs(project, example.feeds, job) for example in self._examples]
        if pair:
            return [given_inputs(project, encode_texts(project, [(typed, pair)], job), job)]
        if typed:
            return [
                given_inputs(project, from_typed(project, typed, job, words_are_text=True), job)
            ]
        return [make_inputs(project, {}, job=job)]

    def _task_reply(self, task: AnyTask, name: str, note: str, runs: Sequence[Outputs]) -> Reply:
        if self._examples:
            prediction = task.predict(list(zip(self._examples, runs, strict=True)))
        else:
            prediction = task.predict([_first_row(self.inputs[0].feeds, runs[0])])
        reply = _reply(task, name, note, self._item, prediction, self._first_prediction)
        if self._first_prediction is None:
            self._first_prediction = prediction
        return reply

    def _tensor_reply(self, name: str, note: str, outputs: Outputs, runner: Runner) -> Reply:
        by_output = top_k(outputs, self._project.config.outputs, _TOP)
        reply = Reply(name, note, rankings=list(itertools.chain(*by_output.values())))
        if self.outputs is None:
            return reply
        judge = Judge(self._project, (), [self.outputs])
        parity = judge.compare([outputs], runner.plan.arithmetic)
        return replace(reply, summary=parity.summary, differs=parity.status == "differ")

    def ask(self, name: str, runner: Runner) -> Reply:
        is_first_run = not runner.proven
        runs = []
        milliseconds = 0.0
        for index, inputs in enumerate(self.inputs):
            self.inputs[index], outputs, run_ms = run_inputs(runner, inputs, self._job)
            runs.append(outputs)
            milliseconds += run_ms
        name = name or str(runner.plan.target)
        note = format_ms(milliseconds)
        if is_first_run:
            note += ", first run"
        if self._task:
            reply = self._task_reply(self._task, name, note, runs)
        else:
            reply = self._tensor_reply(name, note, runs[0], runner)
        self.outputs = self.outputs or runs[0]
        return reply


def attempt(
    project: Project,
    opening: Opening,
    runners: Runners,
    targets: Sequence[str],
    typed: str,
    pair: str,
    job: Job,
) -> Attempt:
    """With no targets, on the one that the config runs. One that fails costs only its own reply."""
    this = _Round(project, typed, pair, job)
    replies = []
    for name in targets or [""]:
        try:
            runner = runners.open(project, name, job) if name else opening.runner(project, job)
            job.say("")
            replies.append(this.ask(name, runner))
        except GpuxError as error:
            if len(targets) < 2 and this.outputs is None:
                raise
            replies.append(Reply(name, str(error), failed=True))
    inputs, outputs = this.inputs[0], this.outputs or {}
    tensors = (leaf for name, value in outputs.items() for leaf in leaves(name, value))
    picture = None if inputs.generated else _picture(inputs.feeds)
    if picture is not None and not typed.startswith(("{", "[")):
        typed = PurePath(typed.removeprefix("@")).name
    return Attempt(
        describe_item((typed, pair) if pair else typed) or inputs.remark.removeprefix(", on "),
        replies,
        picture,
        inputs,
        [summarise(*leaf) for leaf in itertools.islice(tensors, _MOST_TENSORS)],
    )


def changed_row(evaluated: Evaluated, change: Disagreement, job: Job) -> Attempt:
    """Show a row from the answers that the evaluation kept, with no model run."""
    evaluator = evaluated.evaluator
    task = evaluator.task
    reference = str(evaluator.reference)
    item = evaluator.item_at(change.row)
    if item is None:
        # Only the words of the disagreement are left.
        replies = [Reply(reference, "reference", change.reference)]
        replies += [Reply(name, "", said, differs=True) for name, said in change.answers.items()]
        return Attempt(f"{change.input}  (it goes on with {change.label})", replies)
    expected = evaluator.prediction_at(change.row, evaluator.answers[reference])
    replies = [_reply(task, reference, "reference", item, expected, None)]
    for standing in evaluated.result.targets:
        if standing.target in evaluated.answers and not standing.is_reference:
            prediction = evaluator.prediction_at(change.row, evaluated.answers[standing.target])
            reply = _reply(task, standing.target, "", item, prediction, expected)
            replies.append(replace(reply, differs=standing.target in change.answers))
    picture = None
    if not isinstance(item, str | tuple):
        picture = _picture(task.preprocess(item, Job())[0].feeds)
    label = f"Label {change.label}: " if change.label else ""
    return Attempt(label + change.input, replies, picture)
