"""The reference's predictions for some rows, with their labels. Targets are scored against them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from gpux_tui.accuracy.label_checks import doubt_about_classes
from gpux_tui.accuracy.row_choice import distinct_rows
from gpux_tui.accuracy.row_scores import PairedRows, plain_scores, row_scores, widened
from gpux_tui.accuracy.tally import Tally, TallyBuilder
from gpux_tui.base.value_store import ValueStore
from gpux_tui.compare.scores import Interval, Scores
from gpux_tui.datasets.dataset import Row
from gpux_tui.tasks.metrics.metric import AnyMetric
from gpux_tui.tasks.task import AnyTask
from gpux_tui.variants.samples import row_key


def _doubt_about_labels(tally: Tally) -> str | None:
    metric = tally.measurable_metric
    if metric is None:
        return None
    return metric.doubt_about_labels(tally.counts) or doubt_about_classes(tally.marks)


@dataclass(frozen=True)
class ReferenceAnswers:
    """It is empty until the reference has run. Each sequence has an entry for each row."""

    tally: Tally = field(default_factory=lambda: Tally(None, [], [], [], []))
    labels: Sequence[Any] = ()
    keys: Sequence[str] = ()  # The copies of a row have the same key.
    places: Sequence[str] = ()
    # A selection shares the store of the whole, so each row has its index in it.
    stored_at: Sequence[int] = ()
    predictions: ValueStore = field(default_factory=lambda: ValueStore("answers"))
    # These two come from all of the data, and hold for any selection of it.
    scale: Any = None
    doubt_about_labels: str | None = None

    @classmethod
    def of(
        cls,
        task: AnyTask,
        metric: AnyMetric | None,
        rows: Sequence[Row],
        labels: Sequence[Any],
        predictions: ValueStore,
    ) -> Self:
        scale = task.scale(predictions)
        builder = TallyBuilder(task, metric, scale)
        for prediction, label in zip(predictions, labels, strict=True):
            builder.add(prediction, prediction, label)
        answers = cls(
            tally=builder.tally(),
            labels=labels,
            keys=[row_key(row.item) for row in rows],
            places=[row.place for row in rows],
            stored_at=range(len(rows)),
            predictions=predictions,
            scale=scale,
        )
        return replace(answers, doubt_about_labels=_doubt_about_labels(answers.distinct_tally))

    def select(self, indices: Sequence[int]) -> Self:
        return replace(
            self,
            tally=self.tally.select(indices),
            labels=[self.labels[index] for index in indices],
            keys=[self.keys[index] for index in indices],
            places=[self.places[index] for index in indices],
            stored_at=[self.stored_at[index] for index in indices],
        )

    def prediction(self, row: int) -> Any:
        return self.predictions[self.stored_at[row]]

    @cached_property
    def distinct(self) -> list[int]:
        return distinct_rows(self.keys, self.labels)

    @cached_property
    def distinct_tally(self) -> Tally:
        return self.tally.select(self.distinct)

    def groups(self) -> dict[str, Hashable]:
        """For each distinct row's key, return what both halves of a search need their share of."""
        groups: dict[str, Hashable] = {}
        for index in self.distinct:
            marks = self.tally.marks[index]
            classes = marks.expected if marks.labelled is None else marks.labelled
            names = frozenset(mark.label for mark in classes)
            groups[self.keys[index]] = self.labels[index] is None, names
        return groups

    def own_scores(self) -> Scores:
        scores = plain_scores(self.tally, self.tally)
        scores.agreement_interval = (1, 1)
        if scores.metric_info:
            scores.drop_interval = (0.0, 0.0)
        return scores

    def own_interval(self) -> Interval | None:
        metric = self.distinct_tally.measurable_metric
        if metric is None:
            return None
        return widened(metric.interval(self.distinct_tally.counts), metric.value(self.tally.counts))

    def score(self, tally: Tally, indices: Sequence[int]) -> Scores:
        """Score these rows of a target's tally, which may end before the data does."""
        expected = self.select(indices)
        rows = PairedRows(tally.select(indices), expected.tally, expected.places)
        scores = row_scores(rows, expected.distinct, trusts_labels=not self.doubt_about_labels)
        scores.calibrated = len(tally) - len(indices)
        return scores
