"""The exam of a task that gives one answer for each row of the user's data."""

import copy
import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from gpux_tui.accuracy.answer_store import AnswerStore, blocks, row_count
from gpux_tui.accuracy.evaluator import Evaluator, Limits, LoadedTarget
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.compare.scores import Interval, Scores
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row
from gpux_tui.datasets.lines import changed_error, file_version
from gpux_tui.predict.answering import Answered, Answerer, Run
from gpux_tui.predict.predictions import BadRows
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics import share_interval
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import Answer, Answers, stack
from gpux_tui.variants.samples import rows_key

_USUAL_DROP, _USUAL_AGREEMENT = 0.01, 0.98
_FIRST_STAGE = 32


def _stages(count: int, first: int) -> Iterator[slice]:
    """Of rows. Each is as long as all those before it."""
    start, end = 0, first
    while start < count:
        yield slice(start, min(end, count))
        start, end = end, 2 * end


def _numbered(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, done=(n + 1) / len(rows)) for n, row in enumerate(rows)]


def _shapes(answer: Answer) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in answer.items()}


class RowEvaluator(Evaluator):
    def __init__(
        self,
        project: Project,
        job: Job,
        request: DataRequest | None = None,
        limits: Limits | None = None,
        keeps_answers: bool = False,
        seconds: float | None = None,
    ) -> None:
        """With `seconds`, it has as many rows as the reference answers by then, in random order."""
        super().__init__(project, limits, keeps_answers)
        self.task = open_task(project)
        self.dataset = Dataset(project, request or DataRequest(), job)
        self.path, self.name = self.dataset.path, self.dataset.path.name
        job.say(f"Reading {self.name}")
        rows = [replace(row, cells={}) for row in self.dataset.rows()]
        if seconds is not None:
            random.Random(0).shuffle(rows)
        self.rows, self.given, self._seconds = _numbered(rows), len(rows), seconds
        files = (row.item for row in rows if isinstance(row.item, Path))
        self._versions = {file: file_version(file) for file in files if os.path.isfile(file)}  # noqa: PTH113
        self._stops_early = False
        self.expected: Answers = {}
        self.labels = np.empty(0)
        self._learn_on_cpu(project, job)

    @property
    def size(self) -> int:
        return len(self.rows)

    def key(self) -> str:
        return cache_key(rows_key(self.rows), self.labels.tolist())

    def _require_same_files(self) -> None:
        """Each target reads the rows' files anew, and must not be blamed for a changed one."""
        for row in self.rows:
            file = row.item
            if not (isinstance(file, Path) and file in self._versions):
                continue
            if not file.is_file() or file_version(file) != self._versions[file]:
                raise changed_error(file)

    def _check_labels_early(self, run: Run) -> None:
        """One answer shows what the classes are, and the others may take minutes."""
        first = []
        with suppress(GpuxError):
            some = [row for row in self.rows if row.item is not None][:1]
            first = [each.answer for each in Answerer(self.task, run, Job()).answer(some)]
        for answer in filter(None, first):
            self.task.labels(self.dataset, self.rows, stack([answer]), Job())

    def _answer_in_time(self, answerer: Answerer, title: str) -> Iterator[Answered]:
        began, count = time.monotonic(), len(self.rows)
        for stage in _stages(count, count if self._seconds is None else _FIRST_STAGE):
            rows, now = self.rows[stage], time.monotonic()
            if stage.start and now - began + self.row_seconds * len(rows) > (self._seconds or 0):
                break
            yield from answerer.answer(rows, title)
            self.row_seconds = (time.monotonic() - now) / len(rows)

    def _learn(self, loaded: LoadedTarget, job: Job) -> None:
        run, target, arithmetic = loaded.run, loaded.plan.target, loaded.plan.arithmetic
        self._check_labels_early(run)
        answerer, bad = Answerer(self.task, run, job, target, arithmetic), BadRows(job)
        rows = []
        answers = AnswerStore()
        shapes = None
        for each in self._answer_in_time(answerer, f"The reference, {target}"):
            if each.answer is None:
                bad.add(each)
                continue
            shapes = shapes or _shapes(each.answer)
            if _shapes(each.answer) != shapes:
                raise InputError("The answers differ in size from row to row.", "Check the task.")
            rows.append(each.row)
            answers.append(each.answer)
        answerer.report_cuts()
        expected = answers.stacked()
        self.labels = self.task.labels(self.dataset, rows, expected, job)
        self.rows, self.expected, self.reference = rows, expected, str(target)
        self.skipped, self.cut = bad.count, answerer.cuts.cut
        self._settle_limits(job)
        self.record(target, self._grade_of(expected, is_reference=True), expected)

    def part(self, places: Sequence[int], stops_early: bool = False) -> Self:
        """An exam of some rows. With `stops_early`, a target that is clearly out sits no more."""
        part, chosen = copy.copy(self), list(places)
        part.rows, part.labels = _numbered([self.rows[n] for n in chosen]), self.labels[chosen]
        part.expected = {name: values[chosen] for name, values in self.expected.items()}
        part.grades = {str(self.reference): part._grade_of(part.expected, is_reference=True)}
        part._stops_early = stops_early
        return part

    @property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels)

    @property
    def metric(self) -> str | None:
        """A correlation needs labels that differ."""
        kinds = len(np.unique(self.labels[self.labelled]))
        name = self.task.metric.name
        min_kinds = 2 if name == "spearman" else 1
        return name if kinds >= min_kinds else None

    def _settle_limits(self, job: Job) -> None:
        limits = self.limits
        if limits.max_drop is not None and not self.metric:
            job.warn("There are no labels, so the limit on the drop does not apply.")
            limits = replace(limits, max_drop=None)
        if limits.max_kl is not None and self._divergence(self.expected) is None:
            job.warn("The answers are not probabilities, so the limit on KL does not apply.")
            limits = replace(limits, max_kl=None)
        usual = Limits(_USUAL_DROP) if self.metric else Limits(min_agreement=_USUAL_AGREEMENT)
        self.has_usual_limits = limits == Limits()
        self.limits = usual if self.has_usual_limits else limits

    def measured(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """What the metric takes: the answers to the rows with labels, and the labels."""
        return self.task.measured(answers)[self.labelled], self.labels[self.labelled]

    def agrees(self, answers: Answers) -> np.ndarray:
        pairs = zip(blocks(answers), blocks(self.expected), strict=True)
        return np.concatenate([self.task.agrees(actual, expected) for actual, expected in pairs])

    def _divergence(self, answers: Answers) -> float | None:
        total = 0.0
        for actual, expected in zip(blocks(answers), blocks(self.expected), strict=True):
            mean = self.task.divergence(actual, expected)
            if mean is None:
                return None
            total += mean * row_count(actual)
        return max(total / self.size, 0)  # Rounding can take it just below 0.

    def reference_interval(self) -> Interval | None:
        return self.task.metric.interval(*self.measured(self.expected)) if self.metric else None

    def _grade_of(self, answers: Answers, is_reference: bool = False) -> Scores:
        agrees = self.agrees(answers)
        grade = Scores(metric=self.metric, count=len(self.rows), passes=True)
        grade.agreement = float(agrees.mean())
        grade.kl = self._divergence(answers)
        grade.agreement_interval = (1, 1) if is_reference else share_interval(agrees)
        if self.metric:
            metric, (ours, labels) = self.task.metric, self.measured(answers)
            theirs = self.measured(self.expected)[0]
            grade.value = metric.value(ours, labels)
            grade.drop = drop = metric.value(theirs, labels) - grade.value
            low, high = (0, 0) if is_reference else metric.drop_interval(theirs, ours, labels)
            grade.drop_interval = min(low, drop), max(high, drop)
        return grade if is_reference else self.limits.applied_to(grade)

    def sit(self, answerer: Answerer, title: str) -> tuple[Scores, Answers | None]:
        """A target that leaves out any row that the reference answered does not pass."""
        answers = AnswerStore()
        failed: list[Answered] = []
        shapes = {name: values.shape[1:] for name, values in self.expected.items()}
        count = len(self.rows)
        for stage in _stages(count, _FIRST_STAGE if self._stops_early else count):
            for each in answerer.answer(self.rows[stage], title):
                if each.answer is None:
                    failed.append(each)
                elif _shapes(each.answer) != shapes:
                    failed.append(
                        each._replace(error=GpuxError("Its answer has a different size."))
                    )
                else:
                    answers.append(each.answer)
            self._require_same_files()
            if failed or stage.stop == count:
                break
            so_far = self.part(range(stage.stop))._grade_of(answers.stacked())
            if self.limits.rule_out(so_far, count):
                return so_far, None
        if not failed:
            stacked = answers.stacked()
            return self._grade_of(stacked), stacked
        why = f"it has no answer for {plural(len(failed), 'row')} ({failed[0].problem.rstrip('.')})"
        return Scores(metric=self.metric, count=len(self.rows), passes=False, reason=why), None

    def _sit(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]:
        plan, quiet = loaded.plan, job.without_warnings()  # the reference has given the data's
        answerer = Answerer(
            self.task, loaded.run, quiet, plan.target, plan.arithmetic, needs_answer=False
        )
        return self.sit(answerer, f"Judging {plan.target}")
