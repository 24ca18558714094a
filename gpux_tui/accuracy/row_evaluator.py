"""The evaluator of a task that gives one prediction for each row of the user's data."""

import copy
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from gpux_tui.accuracy.evaluator import (
    Answers,
    Disagreement,
    Evaluator,
    EvaluatorOptions,
    LoadedTarget,
    disagreeing_rows,
)
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.prediction_store import PredictionStore
from gpux_tui.accuracy.tally import Tally
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural, shorten
from gpux_tui.compare.scores import Interval, MetricInfo, Scores
from gpux_tui.datasets.dataset import Row
from gpux_tui.datasets.lines import changed_error, file_version
from gpux_tui.inputs.items import Item, describe_item
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.predict.answering import Answered, Answerer
from gpux_tui.predict.predictions import BadRows
from gpux_tui.predict.sampling import sample_inputs
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.metrics.intervals import share_interval
from gpux_tui.tasks.task import AnyTask
from gpux_tui.variants.samples import are_calibrated_on

_USUAL_LIMITS = Limits(max_drop=0.01)
_USUAL_LIMITS_WITHOUT_LABELS = Limits(min_agreement=0.98)
_REFERENCE_SHARE = 0.15  # The reference's answers may take this share of a search's budget.
_FIRST_STAGE_ROWS = 32
_MIN_HELD_OUT = 10
_MIN_ROWS_FOR_A_METRIC = 100
_MAX_INPUT_CHARACTERS = 500
_RUN_OVERHEAD = 1.25  # A run takes this much longer with its way to the worker and back.


def _stages(count: int, first_size: int) -> Iterator[slice]:
    """Divide rows into stages, each as long as all those before it."""
    start = 0
    end = first_size
    while start < count:
        yield slice(start, min(end, count))
        start = end
        end *= 2


def _with_progress(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, done=number / len(rows)) for number, row in enumerate(rows, 1)]


class RowEvaluator(Evaluator):
    def __init__(self, task: AnyTask, options: EvaluatorOptions, job: Job) -> None:
        task.require_predictions()
        super().__init__(task, options)
        self.dataset = task.open_data(options.request, job)
        self.path = self.dataset.path
        self.name = self.path.name
        job.say(f"Reading {self.name}")
        rows = self.dataset.kept_rows(job)
        self._search_budget = options.search_budget
        if options.search_budget is not None:
            random.Random(0).shuffle(rows)
        self.rows = _with_progress(rows)
        self.available = len(rows)
        files = [row.item for row in rows if isinstance(row.item, Path)]
        self._versions = {file: file_version(file) for file in filter(os.path.isfile, files)}
        self.labels: Sequence[Any] = []
        self._stops_early = False
        self._scale = 0.0
        self._expected = PredictionStore()
        # A part shares the store of the whole, so each row has its index in it.
        self._stored_at: Sequence[int] = []
        self._reference_tally = Tally(task, self._scale)
        self._learn_reference_on_cpu(job)

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def labelled_count(self) -> int:
        return sum(label is not None for label in self.labels)

    @property
    def metric(self) -> MetricInfo | None:
        if not self.labelled_count:
            return None
        metric = self.task.metrics[0]
        return None if metric.why_unmeasurable(self._reference_tally.counts) else metric.info

    def key(self) -> str:
        return values_key([*(row.item for row in self.rows), self.labels])

    def _expected_at(self, row: int) -> Any:
        return self._expected[self._stored_at[row]]

    # The reference

    def _check_labels_early(self, loaded: LoadedTarget) -> None:
        """Report a bad label at once, since the other rows may take minutes."""
        first_row = [row for row in self.rows if row.item is not None][:1]
        try:
            results = list(Answerer(self.task, loaded.plan, loaded.run, Job()).answer(first_row))
        except GpuxError:
            return
        for result in results:
            self.task.read_labels(self.dataset, self.rows, result.prediction, Job())

    def _answer_in_time(self, answerer: Answerer, title: str) -> Iterator[Answered]:
        first_size = self.size
        deadline = None
        if self._search_budget is not None:
            first_size = _FIRST_STAGE_ROWS
            deadline = time.monotonic() + _REFERENCE_SHARE * self._search_budget
        for stage in _stages(self.size, first_size):
            rows = self.rows[stage]
            began = time.monotonic()
            if stage.start and deadline and began + self.row_seconds * len(rows) > deadline:
                break
            yield from answerer.answer(rows, title)
            self.row_seconds = (time.monotonic() - began) / len(rows)

    def _learn_reference(self, loaded: LoadedTarget, job: Job) -> None:
        target = loaded.plan.target
        self._check_labels_early(loaded)
        answerer = Answerer(self.task, loaded.plan, loaded.run, job)
        bad_rows = BadRows(job)
        good_rows = []
        expected = PredictionStore()
        for result in self._answer_in_time(answerer, f"The reference, {target}"):
            if result.error:
                bad_rows.add(result)
            else:
                good_rows.append(result.row)
                expected.append(result.prediction)
        answerer.report_cuts()
        first = expected[0]
        if not all(self.task.is_same_size(prediction, first) for prediction in expected):
            raise InputError("The answers differ in size from row to row.", "Check the task.")
        self.labels = self.task.read_labels(self.dataset, good_rows, first, job)
        self.rows = good_rows
        self.reference = str(target)
        self.skipped = bad_rows.count
        self.cut = answerer.cuts.cut
        self._expected = expected
        self._stored_at = range(len(expected))
        self._scale = self.task.scale(expected)
        self._reference_tally = Tally(self.task, self._scale)
        for prediction, label in zip(expected, self.labels, strict=True):
            self._reference_tally.add(prediction, prediction, label)
        self._settle_limits(job)
        self.record(
            target, self._reference_scores(), Answers(self._reference_tally.agrees, expected)
        )

    def _settle_limits(self, job: Job) -> None:
        if self.limits.max_drop is not None and not self.metric:
            job.warn("There are no labels, so the limit on the drop does not apply.")
            self.limits = replace(self.limits, max_drop=None)
        if self.limits.max_kl is not None and self._reference_tally.mean_divergence is None:
            job.warn("The answers are not probabilities, so the limit on KL does not apply.")
            self.limits = replace(self.limits, max_kl=None)
        self.has_usual_limits = self.limits == Limits()
        if self.has_usual_limits:
            self.limits = _USUAL_LIMITS if self.metric else _USUAL_LIMITS_WITHOUT_LABELS

    def _reference_scores(self) -> Scores:
        tally = self._reference_tally
        scores = Scores(metric_info=self.metric, count=self.size, passes=True)
        scores.agreement = float(tally.agrees.mean())
        scores.agreement_interval = (1, 1)
        scores.kl = tally.mean_divergence
        if self.metric:
            scores.value = self.task.metrics[0].value(tally.counts)
            scores.drop = 0.0
            scores.drop_interval = (0.0, 0.0)
        return scores

    def reference_interval(self) -> Interval | None:
        if not self.metric:
            return None
        return self.task.metrics[0].interval(self._reference_tally.counts)

    # Other targets

    def _scores_of(self, tally: Tally) -> Scores:
        scores = Scores(metric_info=self.metric, count=self.size, passes=True)
        scores.agreement = float(tally.agrees.mean())
        scores.agreement_interval = share_interval(tally.agrees)
        scores.kl = tally.mean_divergence
        if self.metric:
            metric = self.task.metrics[0]
            reference_counts = self._reference_tally.counts
            scores.value = metric.value(tally.counts)
            scores.drop = metric.value(reference_counts) - scores.value
            low, high = metric.drop_interval(reference_counts, tally.counts)
            scores.drop_interval = min(low, scores.drop), max(high, scores.drop)
        return self.judge(scores)

    def _require_same_files(self) -> None:
        """Each target reads the rows' files anew, and must not be blamed for a changed one."""
        for row in self.rows:
            file = row.item
            if not (isinstance(file, Path) and file in self._versions):
                continue
            if not file.is_file() or file_version(file) != self._versions[file]:
                raise changed_error(file)

    def _add_to(self, tally: Tally, result: Answered) -> Answered:
        """Add the next row's prediction, and return the result with any error in comparing it."""
        row = len(tally)
        expected = self._expected_at(row)
        if not self.task.is_same_size(result.prediction, expected):
            return result._replace(error=GpuxError("Its answer has a different size."))
        tally.add(result.prediction, expected, self.labels[row])
        return result

    def _score(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]:
        """A target that leaves out any row that the reference answered does not pass."""
        # The reference has already given the warnings about the data.
        quiet = job.without_warnings()
        answerer = Answerer(self.task, loaded.plan, loaded.run, quiet, needs_prediction=False)
        tally = Tally(self.task, self._scale)
        predictions = PredictionStore()
        failures: list[Answered] = []
        for stage in _stages(self.size, _FIRST_STAGE_ROWS if self._stops_early else self.size):
            for result in answerer.answer(self.rows[stage], f"Judging {loaded.plan.target}"):
                if not (result.error or failures):
                    result = self._add_to(tally, result)
                if result.error:
                    failures.append(result)
                elif self._keeps_answers:
                    predictions.append(result.prediction)
            self._require_same_files()
            if failures:
                rows = plural(len(failures), "row")
                problem = failures[0].problem.rstrip(".")
                return self.failure(f"it has no answer for {rows} ({problem})"), None
            if stage.stop < self.size:
                so_far = self.part(range(stage.stop))._scores_of(tally)
                if self.limits.rule_out(so_far, self.size):
                    return so_far, None
        return self._scores_of(tally), Answers(tally.agrees, predictions)

    # For a search

    def part(self, indices: Sequence[int]) -> Self:
        """Return an evaluator of some rows. It stops early for a target that is clearly out."""
        part = copy.copy(self)
        part.rows = _with_progress([self.rows[index] for index in indices])
        part.labels = [self.labels[index] for index in indices]
        part._stored_at = [self._stored_at[index] for index in indices]
        part._reference_tally = self._reference_tally.select(indices)
        part._stops_early = True
        part.scores = {str(self.reference): part._reference_scores()}
        return part

    def _rows_to_hold_out(self, calibration_data: str | None) -> list[int]:
        """Choose half of the rows with labels and half of the others, unseen by calibration."""
        is_seen = are_calibrated_on(self.task, self.rows, calibration_data)
        labelled = [index for index, label in enumerate(self.labels) if label is not None]
        unlabelled = [index for index, label in enumerate(self.labels) if label is None]
        chosen = []
        for group in (labelled, unlabelled):
            unseen = [index for index in group if not is_seen[index]]
            chosen += unseen[: len(group) // 2]
        return sorted(chosen)

    def split(self, calibration_data: str | None) -> tuple[Self, Self | None]:
        held_rows = self._rows_to_hold_out(calibration_data)
        if len(held_rows) >= _MIN_HELD_OUT:
            held_out = self.part(held_rows)
            searched = self.part(sorted(set(range(self.size)) - set(held_rows)))
            if searched.metric == held_out.metric == self.metric:
                return searched, held_out
        return self.part(range(self.size)), None

    def timed_inputs(self, job: Job, sizes: Mapping[str, int], seconds: float | None) -> Inputs:
        if seconds is None:
            return sample_inputs(self.task, self.rows, job)
        return sample_inputs(self.task, self.rows, job, max(1, int(seconds / self.row_seconds)))

    def seconds_to_evaluate(self, speedup: float | None, median_ms: float | None) -> float:
        """A candidate may have to run rows one at a time, where the original ran batches."""
        item = self.rows[0].item
        runs_per_row = 1 if item is None else len(self.task.preprocess(item, Job()))
        in_batches = self.row_seconds / (speedup or 1)
        one_at_a_time = runs_per_row * _RUN_OVERHEAD * (median_ms or 0) / 1000
        return self.size * max(in_batches, one_at_a_time)

    # For reports

    def item_at(self, row: int) -> Item | None:
        return self.rows[row].item

    def prediction_at(self, row: int, answers: Answers) -> Any:
        return answers.details[row]

    def _disagreement(self, index: int, answers: Mapping[str, Answers]) -> Disagreement:
        row = self.rows[index]
        label = self.labels[index]
        expected = self._expected_at(index)
        changed = {
            name: self.task.contrast(of_target.details[index], expected)
            for name, of_target in answers.items()
            if not of_target.agrees[index]
        }
        return Disagreement(
            row=index,
            line=row.line,
            input=shorten(describe_item(row.item), _MAX_INPUT_CHARACTERS),
            label=None if label is None else self.task.label_text(label),
            reference=self.task.summary(expected),
            answers=changed,
        )

    def disagreements(self, answers: Mapping[str, Answers]) -> list[Disagreement]:
        return [self._disagreement(index, answers) for index in disagreeing_rows(answers)]

    def notes(self) -> list[str]:
        notes = []
        labelled = self.labelled_count
        if self.metric and labelled < _MIN_ROWS_FOR_A_METRIC:
            rows = plural(labelled, "labelled row")
            notes.append(
                f"The sample of {rows} is too small to measure the {self.metric.name} reliably."
            )
        if 0 < labelled < self.size:
            notes.append(
                f"Only {labelled:,} of the rows have a label, and the metric counts only those."
            )
        if labelled and not self.metric:
            notes.append(str(self.task.metrics[0].why_unmeasurable(self._reference_tally.counts)))
        if self.skipped:
            notes.append(f"The reference could not answer {plural(self.skipped, 'more row')}.")
        columns = self.dataset.columns
        if columns and not columns.label and (name := columns.likeliest("label")):
            assignment = Setting.COLUMN.set_to(f"label={name}")
            notes.append(Advice(f'If the column "{name}" contains labels, add ', assignment))
        return notes
