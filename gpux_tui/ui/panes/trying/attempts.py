"""One input on several targets: what the Run pane shows, made off the screen's thread."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms
from gpux_tui.batching.policy import likeness
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.evaluate.results import Disagreement
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import describe_item, encode_items, feeds_of
from gpux_tui.inputs.sources import Inputs, from_typed, given_inputs, make_inputs
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.outputs.summaries import Summary, leaves, summarise
from gpux_tui.project.project import Project
from gpux_tui.session.resolve import typed_target
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.classify import top_k
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import Answer, Task, answer_at, stack
from gpux_tui.ui.state import Opening
from gpux_tui.workers.session import Outputs

ClassRanking = list[tuple[str, float]]
_MOST_TENSORS = 100
_TOP = 5


@dataclass(frozen=True)
class Reply:
    """What one target says."""

    target: str
    note: str = ""  # its time, or why it failed
    summary: str = ""
    rankings: Sequence[ClassRanking] = ()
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


def _reply(task: Task, target: str, note: str, answer: Answer, first: Answer | None) -> Reply:
    summary = task.summary(answer) if first is None else task.contrast(answer, first)
    differs = first is not None and not task.agrees(stack([answer]), stack([first]))[0]
    return Reply(target, note, summary, [task.ranking(answer, _TOP)], differs)


def _inputs(project: Project, task: Task | None, typed: str, pair: str, job: Job) -> list[Inputs]:
    if pair:
        parts = task.parts((typed, pair)) if task else [(typed, pair)]
        texts = [part for part in parts if isinstance(part, str | tuple)]
        return [given_inputs(project, encode_texts(project, [text], job), job) for text in texts]
    if typed:
        return [given_inputs(project, from_typed(project, typed, job, words_are_text=True), job)]
    return [make_inputs(project, {}, job=job)]


class _Round:
    """Each target is compared with the first that ran."""

    def __init__(self, project: Project, typed: str, pair: str, job: Job) -> None:
        self._project, self._job = project, job
        self._task = open_task(project) if project.config.task else None
        self.inputs = _inputs(project, self._task, typed, pair, job)
        self.outputs: Outputs | None = None
        self._answer: Answer | None = None

    def ask(self, name: str, runner: Runner) -> Reply:
        project, task = self._project, self._task
        first = "" if runner.proven else ", first run"
        runs = [run_inputs(runner, inputs, self._job) for inputs in self.inputs]
        self.inputs, outputs = [each[0] for each in runs], runs[0][1]
        name = name or str(runner.plan.target)
        note = format_ms(sum(each[2] for each in runs)) + first
        expected, self.outputs = self.outputs, self.outputs or outputs
        if task:
            parts = [task.read(out, i.feeds, likeness(i.feeds)[0] or 1) for i, out, _ in runs]
            answer = task.combine([answer_at(part, 0) for part in parts])
            reply = _reply(task, name, note, answer, self._answer)
            self._answer = self._answer or answer
            return reply
        rankings = [*itertools.chain(*top_k(outputs, project.config.outputs, _TOP).values())]
        reply = Reply(name, note, rankings=rankings)
        if expected is None:
            return reply
        parity = Judge(project, (), [expected]).compare([outputs], runner.plan.arithmetic)
        return replace(reply, summary=parity.summary, differs=parity.status == "differ")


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
    """From the answers that the evaluation kept, so no model is run."""
    evaluator = evaluated.evaluator
    if not isinstance(evaluator, RowEvaluator):
        others = (Reply(name, "", said, differs=True) for name, said in change.answers.items())
        first = Reply(str(evaluator.reference), "reference", change.reference)
        return Attempt(f"{change.input}  (it goes on with {change.label})", [first, *others])
    task, right = evaluator.task, answer_at(evaluator.expected, change.row)
    replies = [_reply(task, str(evaluator.reference), "reference", right, None)]
    for each in evaluated.result.targets:
        if (answers := evaluated.answers.get(each.target)) and not each.is_reference:
            reply = _reply(task, each.target, "", answer_at(answers, change.row), right)
            replies.append(replace(reply, differs=each.target in change.answers))
    item, picture = evaluator.rows[change.row].item, None
    if item is not None and not isinstance(item, str | tuple):
        picture = _picture(feeds_of(task.project, encode_items(task.project, [item], Job()), Job()))
    label = f"Label {change.label}: " if change.label else ""
    return Attempt(label + change.input, replies, picture)
