"""Whether a server may run several requests as one, and whether it may pad them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.judge import Judge
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import cache_key, stamps, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.batching.padding import Padding
from gpux_tui.batching.policy import Batching, token_budget
from gpux_tui.compare.scores import Scores
from gpux_tui.config.schema import Tolerance
from gpux_tui.generation.passages import example_sentences
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete, make_inputs
from gpux_tui.inputs.text.feeds import encode_texts, padding_values, reads_text, takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer
from gpux_tui.model.shapes.dimensions import canonical_dims
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.predict.answering import Answerer, Run
from gpux_tui.project.project import Project
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.workers.session import Outputs

FindExam = Callable[[], Evaluator | None]
# Inputs of different magnitudes bring out a model that scales by its whole batch.
_SCALES = (1.0, 0.25, 4.0)
_TRIAL_WORDS = (1, 4, 11, 24)
_EXAM_PADDING = 8  # tokens added to the data's batches, up to the longest trial text


def _why_no_batch_axis(runner: Runner) -> str | None:
    ports = runner.plan.model.inputs
    for port in ports:
        shape = port.type.shape
        if port.type.container or not shape or isinstance(shape[0], int):
            return f'the input "{port.name}" has no dynamic first dimension'
    return (
        None if ports and not runner.plan.spec.captures_graph else "the model takes one shape only"
    )


class BatchTrial:
    """Compares requests that run together with the same requests run alone."""

    def __init__(
        self, runner: Runner, job: Job, find_exam: FindExam = lambda: None, remembers: bool = False
    ) -> None:
        """The exam is asked for only if batches move the tensors, since it can take long.

        With `remembers`, the exam is the config's, and its verdicts are kept in the cache.
        """
        self._runner, self._project, self._job = runner, runner.project, job
        self._find_exam = cache(find_exam)
        self._remembers = remembers and bool(self._project.config.evaluation.data)
        exact = self._project.config.model_copy(update={"tolerance": Tolerance()})
        self._exact_project = replace(self._project, config=exact)
        self._rule = self._project.config.serving.batching
        self._is_exact = True  # whether batches with no padding give the same tensors
        self.padding: Padding | None = None  # once it has passed

    def _run(self, feeds: Feeds) -> Outputs:
        return self._runner.run(feeds, self._job)[0]

    def _together(self, requests: Sequence[Feeds], padding: Padding | None) -> list[Outputs]:
        batching = Batching(len(requests), token_budget(self._runner.plan.target), padding)
        return batching.run_together(self._run, requests, list(map(batching.size_of, requests)))

    def _difference(
        self, project: Project, together: Sequence[Outputs], alone: Sequence[Outputs]
    ) -> str | None:
        for batched, single in zip(together, alone, strict=True):
            parity = Judge(project, (), [single]).compare([batched], self._runner.plan.arithmetic)
            if parity.status == "differ":
                return f"a request's answer depends on the others in its batch ({parity.reason})"
        return None

    def _grade(self, run: Run) -> Scores | None:
        """None without data, or if too few of its rows had company."""
        evaluator = self._find_exam()
        if not (isinstance(evaluator, RowEvaluator) and evaluator.reference):
            return None
        most, quiet = max(self._project.config.serving.batch_size, 2), self._job.without_warnings()
        answerer = Answerer(evaluator.task, run, quiet, most_rows=most, needs_answer=False)
        answerer.grouper.batches, answerer.grouper.pads = True, False
        grade = evaluator.sit(answerer, "Judging batches")[0]
        return grade if 2 * answerer.batched >= len(evaluator.rows) else None

    def _memo(self, kind: str) -> Path:
        project, config = self._project, self._project.config
        data = project.path(config.evaluation.data or "")
        key = cache_key(
            kind,
            self._runner.plan.content_key(self._job),
            project.model.content_hash(),
            hold_tokenizer(project).content if takes_tokens(project) else None,
            list(stamps([data, *sorted(data.rglob("*"))]).values()),
            config.model_dump(exclude={"serving", "runtime", "benchmark", "tuning"}),
            config.serving.batch_size,
        )
        return cache_path("batches", key)

    def _why_wrong(
        self, kind: str, run: Run, together: Sequence[Outputs], alone: Sequence[Outputs]
    ) -> str | None:
        """By the project's data, else by its tolerance."""
        if (memo := self._memo(kind) if self._remembers else None) and memo.is_file():
            return memo.read_text(encoding="utf-8") or None
        if not (grade := self._grade(run)):
            return self._difference(self._project, together, alone)
        why = grade.reason and f"in batches, {grade.reason}"
        if memo:
            with contextlib.suppress(GpuxError):  # a cache that cannot be written only costs time
                write_atomically(memo, (why or "").encode())
        return why

    def _requests(self, dims: Mapping[str, int]) -> list[Feeds]:
        """Of one row each, and of one shape."""
        model, ports = self._project.model, self._runner.plan.model.inputs
        firsts = canonical_dims(model.inputs, {f"{port.name}.0": 1 for port in ports})
        inputs = make_inputs(self._project, canonical_dims(model.inputs, dims) | firsts)
        inputs = run_inputs(self._runner, inputs, self._job)[0] if inputs.guessed else inputs
        required = {p.name: inputs.feeds[p.name] for p in ports if p.name in inputs.feeds}
        others = (generate_inputs(model, inputs.dims, seed) for seed in (1, 2))

        def scaled(value: Any, scale: float) -> Any:
            return value * value.dtype.type(scale) if value.dtype.kind == "f" else value

        return [
            {name: scaled(value, scale) for name, value in feeds.items()}
            for feeds, scale in zip((required, *others), _SCALES, strict=True)
        ]

    def why_unbatchable(self, dims: Mapping[str, int] | None = None) -> str | None:
        """None if a batch gives the answers of single requests, or passes on the data."""
        if why := _why_no_batch_axis(self._runner):
            return why
        try:
            requests = self._requests(dims or {})
            alone, together = list(map(self._run, requests)), self._together(requests, None)
        except GpuxError as error:
            return f"a trial batch failed: {error.cause.rstrip('.')}"
        self._is_exact = not self._difference(self._exact_project, together, alone)
        if self._rule != "trial" or (self._is_exact and self._project.config.evaluation.data):
            return None
        return self._why_wrong("equal", self._run, together, alone)

    def why_unpaddable(self) -> str | None:
        """Padding may not change more than batching does. None too if there is nothing to pad."""
        project, words = self._project, " ".join(example_sentences()).split()
        if self._rule == "equal" or not (fills := padding_values(project)):
            return None
        try:
            texts = (" ".join(words[count : 2 * count]) for count in _TRIAL_WORDS)
            requests = [complete(project, encode_texts(project, [text])) for text in texts]
            lengths = [feeds[next(iter(fills))].shape[1] for feeds in requests]
            if len(set(lengths)) == 1:
                return None
            alone = list(map(self._run, requests))
            padding = Padding.learn(fills, lengths, alone)
            together = self._together(requests, padding)
        except GpuxError as error:
            return f"a trial batch failed: {error.cause.rstrip('.')}"

        def run_padded(feeds: Feeds) -> Outputs:
            length = feeds[next(iter(fills))].shape[1]
            padded = padding.join([feeds], max(length, min(length + _EXAM_PADDING, max(lengths))))
            return padding.crop(self._run(padded), length)

        if self._rule == "padded":
            why = None
        elif self._is_exact:
            why = self._difference(self._exact_project, together, alone)
        else:
            why = self._why_wrong("padded", run_padded, together, alone)
        self.padding = None if why else padding
        return why


def allowed_batching(
    runner: Runner, job: Job, dims: Mapping[str, int] | None, find_exam: FindExam
) -> Batching:
    """As much of what the config asks for as passes a trial. `job` is told of the rest."""
    project, trial = runner.project, BatchTrial(runner, job, find_exam, remembers=True)
    if why := trial.why_unbatchable(dims):
        job.warn(f"Batching is off: {why}.")
        return Batching()
    if why := trial.why_unpaddable():
        job.warn(f"Only texts of the same length are batched. With padding, {why}.")
    serving, has_tokens = project.config.serving, takes_tokens(project) and reads_text(project)
    tokens = token_budget(runner.plan.target, serving.batch_tokens) if has_tokens else None
    defaults = {port.name for port in project.model.optional_inputs}
    return Batching(serving.batch_size, tokens, trial.padding, defaults)
