"""The evaluator of a task that gives one prediction for each row of the user's data."""

import copy
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpux_tui.accuracy.classes import class_results
from gpux_tui.accuracy.damage import UNCHECKED_CHANGES
from gpux_tui.accuracy.evaluator import (
    ALL_CALIBRATED,
    Answers,
    Disagreement,
    Evaluator,
    EvaluatorOptions,
    LoadedTarget,
    disagreeing_rows,
)
from gpux_tui.accuracy.limits import Limits
from gpux_tui.accuracy.reference_answers import ReferenceAnswers
from gpux_tui.accuracy.row_choice import keys_to_hold_out, search_order
from gpux_tui.accuracy.tally import Tally, TallyBuilder
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural, shorten
from gpux_tui.base.value_store import ValueStore
from gpux_tui.compare.scores import Interval, MetricInfo, Scores
from gpux_tui.datasets.dataset import Row
from gpux_tui.datasets.lines import changed_error, file_version
from gpux_tui.inputs.items import Item, describe_item, files_of
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.predict.answering import Answered, Answerer
from gpux_tui.predict.predictions import BadRows
from gpux_tui.predict.sampling import sample_inputs
from gpux_tui.providers.targets import Target
from gpux_tui.session.plans import Plan
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.task import AnyTask
from gpux_tui.variants.samples import Samples

_USUAL_LIMITS = Limits(max_drop=0.01)
_USUAL_LIMITS_WITHOUT_LABELS = Limits(min_agreement=1 - UNCHECKED_CHANGES)
_REFERENCE_SHARE = 0.15  # The reference's answers may take this share of a search's budget.
_FIRST_STAGE_ROWS = 32
_FIRST_STAGE_LONE_ROWS = 8  # A row that runs alone, such as a recording, takes long.
_MIN_HELD_OUT = 10
_MIN_ROWS_FOR_A_METRIC = 100
_MAX_INPUT_CHARACTERS = 500
_RUN_OVERHEAD = 1.25  # A run takes this much longer with its way to the worker and back.


class _Details(NamedTuple):
    predictions: ValueStore
    shares: Sequence[float]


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
        task = task.for_evaluation()
        super().__init__(task, options)
        self.dataset = task.open_data(options.request, job)
        self.path = self.dataset.path
        self.name = self.path.name
        job.say(f"Reading {self.name}")
        rows = self.dataset.kept_rows(job)
        self._search_budget = options.search_budget
        if options.search_budget is not None:
            rows = search_order(rows)
        self._metric = task.named_metric(options.request.metric)
        self.rows = _with_progress(rows)
        self.available = len(rows)
        files = [file for row in rows for file in files_of(row.item)]
        self._versions = {file: file_version(file) for file in filter(os.path.isfile, files)}
        self.expected = ReferenceAnswers()
        self._has_labels = False  # Without them, the reference's answers may stand in.
        self._stops_early = False
        self._leaves_out_calibrated = True
        self._learn_reference_on_cpu(job)

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def labelled_count(self) -> int:
        if not self._has_labels:
            return 0
        return sum(label is not None for label in self.expected.labels)

    @property
    def metric(self) -> MetricInfo | None:
        metric = self.expected.tally.measurable_metric
        return metric.info if metric else None

    @property
    def distinct_count(self) -> int:
        return len(self.expected.distinct)

    def key(self) -> str:
        return values_key([self.expected.keys, self.expected.labels])

    # The reference

    def _check_labels_early(self, loaded: LoadedTarget) -> None:
        """Report a bad label at once, since the other rows may take minutes."""
        if self.task.runs_items_alone:  # One of its rows may take minutes too.
            return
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
        expected = ValueStore("answers")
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
        labels = self.task.read_labels(self.dataset, good_rows, first, job)
        self._has_labels = any(label is not None for label in labels)
        if not self._has_labels:
            labels = [self.task.as_label(prediction) for prediction in expected]
        self._metric = self._metric or self.task.usual_metric(good_rows[0].item, labels)
        self.expected = ReferenceAnswers.of(self.task, self._metric, good_rows, labels, expected)
        self.rows = good_rows
        self.reference = str(target)
        self.skipped = bad_rows.count
        self.cut = answerer.cuts.cut
        self._settle_limits(job)
        answers = self._answers(self.expected.tally, expected, range(self.size))
        self.record(target, self.expected.own_scores(), answers)

    def _settle_limits(self, job: Job) -> None:
        tally = self.expected.tally
        metric = tally.measurable_metric
        if self.limits.max_drop is not None and not metric:
            job.warn("There are no labels, so the limit on the drop does not apply.")
            self.limits = replace(self.limits, max_drop=None)
        if self.limits.max_kl is not None and tally.mean_divergence is None:
            job.warn("The answers are not probabilities, so the limit on KL does not apply.")
            self.limits = replace(self.limits, max_kl=None)
        self.has_usual_limits = self.limits == Limits()
        if not self.has_usual_limits:
            return
        if metric and not metric.is_only_rounding(tally.counts):
            self.limits = _USUAL_LIMITS
        else:
            self.limits = _USUAL_LIMITS_WITHOUT_LABELS

    def reference_interval(self) -> Interval | None:
        return self.expected.own_interval()

    # Other targets

    def _rows_to_judge(self, plan: Plan) -> Sequence[int]:
        calibrated = self._calibrated_as(plan)
        if calibrated is None or not self._leaves_out_calibrated:
            return range(self.size)
        seen = Samples(self.task.project, calibrated).row_keys()
        return [index for index, key in enumerate(self.expected.keys) if key not in seen]

    def _answers(self, tally: Tally, predictions: ValueStore, indices: Sequence[int]) -> Answers:
        classes = []
        if self._keeps_answers and self.task.has_classes:
            classes = class_results(tally.select(indices), self.expected.tally.select(indices))
        return Answers(np.array(tally.shares) == 1, _Details(predictions, tally.shares), classes)

    def _require_same_files(self) -> None:
        """Each target reads the rows' files anew, and must not be blamed for a changed one."""
        for file, version in self._versions.items():
            if not file.is_file() or file_version(file) != version:
                raise changed_error(file)

    def _add_to(self, builder: TallyBuilder, result: Answered) -> Answered:
        """Add the next row's prediction, and return the result with any error in comparing it."""
        row = len(builder)
        expected = self.expected.prediction(row)
        if not self.task.is_same_size(result.prediction, expected):
            return result._replace(error=GpuxError("Its answer has a different size."))
        builder.add(result.prediction, expected, self.expected.labels[row])
        return result

    def _rows_before_first_look(self) -> int:
        if not self._stops_early:
            return self.size
        return _FIRST_STAGE_LONE_ROWS if self.task.runs_items_alone else _FIRST_STAGE_ROWS

    def _score(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]:
        """A target that leaves out any row that the reference answered does not pass."""
        # The reference has already given the warnings about the data.
        quiet = job.without_warnings()
        answerer = Answerer(self.task, loaded.plan, loaded.run, quiet, needs_prediction=False)
        judged = self._rows_to_judge(loaded.plan)
        if not judged:
            return self.failure(ALL_CALIBRATED), None
        builder = TallyBuilder(self.task, self._metric, self.expected.scale)
        predictions = ValueStore("answers")
        failures: list[Answered] = []
        for stage in _stages(self.size, self._rows_before_first_look()):
            for result in answerer.answer(self.rows[stage], f"Judging {loaded.plan.target}"):
                if not (result.error or failures):
                    result = self._add_to(builder, result)
                if result.error:
                    failures.append(result)
                elif self._keeps_answers:
                    predictions.append(result.prediction)
            self._require_same_files()
            if failures:
                rows = plural(len(failures), "row")
                problem = failures[0].problem.rstrip(".")
                return self.failure(f"it has no answer for {rows} ({problem})"), None
            judged_so_far = [index for index in judged if index < stage.stop]
            if judged_so_far and stage.stop < self.size:
                so_far = self.judge(self.expected.score(builder.tally(), judged_so_far))
                if self.limits.rule_out(so_far, self.size):
                    return so_far, None
        tally = builder.tally()
        scores = self.judge(self.expected.score(tally, judged))
        return scores, self._answers(tally, predictions, judged)

    # For a search

    def judge(self, scores: Scores) -> Scores:
        if self._search_budget is None:
            return super().judge(scores)
        return self.limits.judge_candidate(scores)

    def part(self, indices: Sequence[int]) -> Self:
        """Return an evaluator of some rows. It stops early for a target that is clearly out."""
        part = copy.copy(self)
        part.rows = _with_progress([self.rows[index] for index in indices])
        part.expected = self.expected.select(indices)
        part._stops_early = True
        part.scores = {str(self.reference): part.expected.own_scores()}
        return part

    def _can_confirm(self) -> bool:
        tally = self.expected.distinct_tally
        metric = tally.measurable_metric
        return metric is None or metric.can_confirm(tally.counts)

    def split(self, calibration_data: str | None) -> tuple[Self, Self | None]:
        keys = self.expected.keys
        samples = Samples(self.task.project, Target("cpu", data=calibration_data))
        held_keys = keys_to_hold_out(self.expected.groups(), samples.row_keys())
        # A part may stop after its first rows, which must not be the rare ones that came first.
        order = list(range(self.size))
        random.Random(0).shuffle(order)
        if len(held_keys) >= _MIN_HELD_OUT:
            held_out = self.part([index for index in order if keys[index] in held_keys])
            searched = self.part([index for index in order if keys[index] not in held_keys])
            if searched.metric == held_out.metric == self.metric and held_out._can_confirm():
                # These rows only rank the candidates, and the others are the evidence.
                searched._leaves_out_calibrated = False
                return searched, held_out
        return self.part(order), None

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

    def label_at(self, row: int) -> Any:
        return self.expected.labels[row] if self._has_labels else None

    def prediction_at(self, row: int, answers: Answers) -> Any:
        return answers.details.predictions[row]

    def _contrast(self, index: int, details: _Details) -> str:
        actual = details.predictions[index]
        expected = self.expected.prediction(index)
        text = self.task.contrast(actual, expected)
        if self.task.agrees(actual, expected, self.expected.scale):
            return f"{self.task.describe_agreement(details.shares[index])}; {text}"
        return text

    def _disagreement(self, index: int, answers: Mapping[str, Answers]) -> Disagreement:
        row = self.rows[index]
        label = self.label_at(index)
        expected = self.expected.prediction(index)
        changed = {
            name: self._contrast(index, of_target.details)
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

    def warnings(self) -> list[str]:
        if self.expected.doubt_about_labels is None:
            return []
        return [Advice("The labels look wrong: ", self.expected.doubt_about_labels)]

    def notes(self) -> list[str]:
        notes = []
        labelled = self.labelled_count
        distinct = self.expected.distinct_tally
        if len(distinct) < self.size:
            notes.append(
                f"Only {len(distinct):,} of the rows are distinct. Copies count in the figures, "
                "but not in their intervals."
            )
        if self.metric and not labelled:
            notes.append(
                f"There are no labels, so {self.metric.name} is against the reference's answers."
            )
        if self.metric and len(distinct.counts) < _MIN_ROWS_FOR_A_METRIC:
            rows = plural(len(distinct.counts), "labelled row" if labelled else "row")
            notes.append(f"The sample of {rows} is too small to measure the metric reliably.")
        metric = distinct.measurable_metric
        if metric and (caveat := metric.caveat(distinct.counts)):
            notes.append(caveat)
        if 0 < labelled < self.size:
            notes.append(
                f"Only {labelled:,} of the rows have a label, and the metric counts only those."
            )
        if labelled and self._metric and not self.metric:
            notes.append(str(self._metric.why_unmeasurable(self.expected.tally.counts)))
        if self.skipped:
            notes.append(f"The reference could not answer {plural(self.skipped, 'more row')}.")
        columns = self.dataset.columns
        if columns and not columns.label and (name := columns.likeliest("label")):
            assignment = Setting.COLUMN.set_to(f"label={name}")
            notes.append(Advice(f'If the column "{name}" contains labels, add ', assignment))
        return notes
