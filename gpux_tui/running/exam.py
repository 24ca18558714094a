"""The user's data with the reference's answers, on which targets are graded."""

import copy
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError, ModelError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.data.datasets import DataRequest, Dataset, Row
from gpux_tui.data.grades import Grade, Interval, format_points
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.running.answering import Answered, Answerer, Run
from gpux_tui.running.plans import make_plan
from gpux_tui.running.predictions import BadRows
from gpux_tui.tasks.catalogue import open_task
from gpux_tui.tasks.metrics import share_interval
from gpux_tui.tasks.task import Answers, stack

_USUAL_DROP, _USUAL_AGREEMENT = 0.01, 0.98
_SLACK = 1e-9  # a drop of 1 row in 100 is within 1%, whatever rounding says
_FEW_ROWS = 30  # below it, no interval is trusted
_FIRST_STAGE = 32


@dataclass(frozen=True)
class Limits:
    max_drop: float | None = None
    min_agreement: float | None = None
    max_kl: float | None = None

    def __str__(self) -> str:
        parts = []
        if (drop := self.max_drop) is not None:
            parts.append(f"a drop of at most {100 * drop:g} point{'s' * (drop != _USUAL_DROP)}")
        if self.min_agreement is not None:
            parts.append(f"agreement of at least {100 * self.min_agreement:g}%")
        if self.max_kl is not None:
            parts.append(f"KL of at most {self.max_kl:g}")
        return " and ".join(parts)

    def missed_by(self, grade: Grade) -> Iterator[str]:
        if self.max_drop is not None and (drop := grade.drop or 0) > self.max_drop + _SLACK:
            yield (
                f"its {grade.metric} drops by {format_points(drop)} points, "
                f"over the limit of {100 * self.max_drop:g}"
            )
        if (agreement := grade.agreement or 0) < (least := self.min_agreement or 0) - _SLACK:
            yield f"it agrees on {agreement:.1%} of the rows, under the limit of {100 * least:g}%"
        if self.max_kl is not None and (kl := grade.kl or 0) > self.max_kl + _SLACK:
            yield f"its KL is {kl:.2g}, over the limit of {self.max_kl:g}"

    def rule_out(self, grade: Grade, rows: int) -> bool:
        """Whether a grade on some of `rows` rows is too low for the others to make up for."""
        drop, agreement = grade.drop_interval, grade.agreement_interval
        return bool(
            (drop and self.max_drop is not None and drop[0] > self.max_drop)
            or (agreement and agreement[1] < (self.min_agreement or 0))
            or (self.max_kl is not None and (grade.kl or 0) * grade.count / rows > self.max_kl)
        )

    def applied_to(self, grade: Grade) -> Grade:
        reason = " and ".join(self.missed_by(grade)) or None
        verdict = {"reason": reason, "passes": not reason, "sure": self._are_settled_by(grade)}
        return grade.model_copy(update=verdict)

    def _are_settled_by(self, grade: Grade) -> bool:
        """No number of rows could prove a limit that allows nothing, so those are not asked."""
        drop, agreement = self.max_drop, self.min_agreement
        crossed = (
            _crosses(grade.drop_interval, drop or None),
            _crosses(grade.agreement_interval, None if agreement == 1 else agreement),
        )
        return grade.count >= _FEW_ROWS and not any(crossed)


def _crosses(interval: Interval | None, limit: float | None) -> bool:
    return interval is not None and limit is not None and interval[0] < limit < interval[1]


def _stages(count: int) -> Iterator[slice]:
    """Of rows. Each is as long as all those before it."""
    start, end = 0, _FIRST_STAGE
    while start < count:
        yield slice(start, min(end, count))
        start, end = end, 2 * end


def _numbered(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, done=(n + 1) / len(rows)) for n, row in enumerate(rows)]


class Exam:
    """Its reference is the original model on default CPU, else the first target to be graded."""

    def __init__(
        self,
        project: Project,
        job: Job,
        request: DataRequest | None = None,
        limits: Limits | None = None,
        keeps_answers: bool = False,
        seconds: float | None = None,
    ) -> None:
        """Whatever `limits` leaves unset comes from the config.

        With `seconds`, it has as many rows as the reference answers in that time, in random order.
        """
        self.task = open_task(project)
        self.dataset = Dataset(project, request or DataRequest(), job)
        job.say(f"Reading {self.dataset.path.name}")
        rows = [replace(row, cells={}) for row in self.dataset.rows()]
        if seconds is not None:
            random.Random(0).shuffle(rows)
        self.rows, self.given, self._seconds = _numbered(rows), len(rows), seconds
        self.row_seconds = 0.0  # that the reference takes for one
        self._stops_early = False
        given = {
            name: bound for name, bound in vars(limits or Limits()).items() if bound is not None
        }
        stored = project.config.evaluation.model_dump(include=set(vars(Limits())))
        self.limits, self.has_usual_limits = Limits(**stored | given), False
        self.expected: Answers = {}
        self.labels = np.empty(0)
        self.reference: str | None = None
        self.skipped = self.cut = 0
        self.grades: dict[str, Grade] = {}
        self.answers: dict[str, Answers] | None = {} if keeps_answers else None
        self._learn_on_cpu(project, job)

    @classmethod
    def of(cls, project: Project, job: Job) -> Self | None:
        """The one that the config sets, if it does."""
        return cls(project, job) if project.config.evaluation.data else None

    def _learn_on_cpu(self, project: Project, job: Job) -> None:
        try:
            session = make_plan(project, CPU_TARGET, job).load(job)
        except (RunError, ModelError):
            return
        with session:
            timeout = project.config.runtime.timeout
            self._learn(CPU_TARGET, lambda feeds: session.run(feeds, timeout, job)[0], None, job)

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
        for stage in [slice(0, count)] if self._seconds is None else _stages(count):
            rows, now = self.rows[stage], time.monotonic()
            if stage.start and now - began + self.row_seconds * len(rows) > (self._seconds or 0):
                break
            yield from answerer.answer(rows, title)
            self.row_seconds = (time.monotonic() - now) / len(rows)

    def _learn(self, target: Target, run: Run, arithmetic: str | None, job: Job) -> None:
        self._check_labels_early(run)
        answerer, bad = Answerer(self.task, run, job, target, arithmetic), BadRows(job)
        rows, answers = [], []
        for each in self._answer_in_time(answerer, f"The reference, {target}"):
            if each.answer is None:
                bad.add(each)
            else:
                rows.append(each.row)
                answers.append(each.answer)
        answerer.report_cuts()
        if len({tuple(value.shape for value in answer.values()) for answer in answers}) > 1:
            raise InputError("The answers differ in size from row to row.", "Check the task.")
        expected = stack(answers)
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
        return name if kinds > (name == "spearman") else None

    def _settle_limits(self, job: Job) -> None:
        limits = self.limits
        if limits.max_drop is not None and not self.metric:
            job.warn("There are no labels, so the limit on the drop does not apply.")
            limits = replace(limits, max_drop=None)
        if limits.max_kl is not None and self.task.divergence(self.expected, self.expected) is None:
            job.warn("The answers are not probabilities, so the limit on KL does not apply.")
            limits = replace(limits, max_kl=None)
        usual = Limits(_USUAL_DROP) if self.metric else Limits(min_agreement=_USUAL_AGREEMENT)
        self.has_usual_limits = limits == Limits()
        self.limits = usual if self.has_usual_limits else limits

    def measured(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """What the metric takes: the answers to the rows with labels, and the labels."""
        return self.task.measured(answers)[self.labelled], self.labels[self.labelled]

    def _grade_of(self, answers: Answers, is_reference: bool = False) -> Grade:
        agrees = self.task.agrees(answers, self.expected)
        grade = Grade(metric=self.metric, count=len(self.rows), passes=True)
        grade.agreement = float(agrees.mean())
        grade.kl = self.task.divergence(answers, self.expected)
        grade.agreement_interval = (1, 1) if is_reference else share_interval(agrees)
        if self.metric:
            metric, (ours, labels) = self.task.metric, self.measured(answers)
            theirs = self.measured(self.expected)[0]
            grade.value = metric.value(ours, labels)
            grade.drop = drop = metric.value(theirs, labels) - grade.value
            low, high = (0, 0) if is_reference else metric.drop_interval(theirs, ours, labels)
            grade.drop_interval = min(low, drop), max(high, drop)
        return grade if is_reference else self.limits.applied_to(grade)

    def record(self, target: Target, grade: Grade, answers: Answers | None = None) -> None:
        self.grades[str(target)] = grade
        if self.answers is not None and answers:
            self.answers[str(target)] = answers

    def sit(self, answerer: Answerer, title: str) -> tuple[Grade, Answers | None]:
        """A target that leaves out any row that the reference answered does not pass."""
        answers, failed = [], list[Answered]()
        shapes = {name: values.shape[1:] for name, values in self.expected.items()}
        count = len(self.rows)
        for stage in _stages(count) if self._stops_early else [slice(0, count)]:
            for each in answerer.answer(self.rows[stage], title):
                if each.answer is None:
                    failed.append(each)
                elif {name: value.shape for name, value in each.answer.items()} != shapes:
                    failed.append(each._replace(error=GpuxError("Its answer has another size.")))
                else:
                    answers.append(each.answer)
            if failed or stage.stop == count:
                break
            so_far = self.part(range(stage.stop))._grade_of(stack(answers))
            if self.limits.rule_out(so_far, count):
                return so_far, None
        if not failed:
            return self._grade_of(stacked := stack(answers)), stacked
        why = f"it has no answer for {plural(len(failed), 'row')} ({failed[0].problem.rstrip('.')})"
        return Grade(metric=self.metric, count=len(self.rows), passes=False, reason=why), None

    def grade_anew(self, target: Target, run: Run, arithmetic: str | None, job: Job) -> Grade:
        """Even if this target has a grade already."""
        if self.expected:
            quiet = job.without_warnings()  # the reference has given those about the data
            answerer = Answerer(self.task, run, quiet, target, arithmetic, needs_answer=False)
            self.record(target, *self.sit(answerer, f"Judging {target}"))
        else:
            self._learn(target, run, arithmetic, job)
        return self.grades[str(target)]

    def grade(self, target: Target, run: Run, arithmetic: str | None, job: Job) -> Grade:
        """Each target is run only once."""
        return self.grades.get(str(target)) or self.grade_anew(target, run, arithmetic, job)
