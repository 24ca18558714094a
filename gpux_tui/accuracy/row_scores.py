"""From a target's tally and the reference's to the target's scores.

The figures count every row, as the user's own script would. A copy of a row proves nothing more,
so intervals and signs of damage come from the distinct rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpux_tui.accuracy.classes import class_changes
from gpux_tui.accuracy.tally import Tally
from gpux_tui.compare.scores import DistinctRows, FoundObjects, GroupAgreement, Interval, Scores
from gpux_tui.tasks.metrics.intervals import mean_interval, share_interval

_MIN_ROWS_TO_COUNT = 5


@dataclass(frozen=True)
class PairedRows:
    actual: Tally
    expected: Tally
    places: Sequence[str]  # Messages name the rows by these.

    def select(self, indices: Sequence[int]) -> Self:
        places = [self.places[index] for index in indices]
        return type(self)(self.actual.select(indices), self.expected.select(indices), places)


def widened(interval: Interval, value: float) -> Interval:
    low, high = interval
    return min(low, value), max(high, value)


def plain_scores(actual: Tally, expected: Tally) -> Scores:
    """Return the figures, with no intervals and no verdict."""
    scores = Scores(count=len(actual), passes=True)
    scores.agreement = float(np.mean(actual.shares))
    scores.edit_rate = actual.edit_rate
    scores.kl = actual.mean_divergence
    if metric := expected.measurable_metric:
        scores.metric_info = metric.info
        scores.value = metric.value(actual.counts)
        scores.drop = metric.value(expected.counts) - scores.value
    return scores


def _group_agreement(rows: PairedRows, indices: Sequence[int]) -> GroupAgreement | None:
    if not indices:
        return None
    shares = np.array(rows.actual.shares)[indices]
    return GroupAgreement(
        count=len(indices),
        agreement=float(shares.mean()),
        interval=share_interval(shares),
        example=rows.places[indices[int(shares.argmin())]],
    )


def _found_objects(rows: PairedRows) -> FoundObjects | None:
    counts = [marks.found for marks in rows.actual.marks]
    if len(counts) < _MIN_ROWS_TO_COUNT or None in counts:
        return None
    actual, expected = np.array(counts).T
    changes = actual - expected
    low, high = mean_interval(list(changes[:, np.newaxis]))
    return FoundObjects(
        actual=int(actual.sum()),
        expected=int(expected.sum()),
        interval=(low * len(counts), high * len(counts)),
        example=rows.places[int(np.abs(changes).argmax())],
    )


def _add_signs_of_damage(scores: Scores, rows: PairedRows, trusts_labels: bool) -> None:
    labelled = []
    unlabelled = []
    for index, counts in enumerate(rows.actual.row_counts):
        if trusts_labels and scores.metric_info and counts is not None:
            labelled.append(index)
        else:
            unlabelled.append(index)
    scores.where_labelled = _group_agreement(rows, labelled)
    scores.where_unlabelled = _group_agreement(rows, unlabelled)
    scores.found = _found_objects(rows)
    marks = rows.actual.marks
    if not trusts_labels:
        marks = [row._replace(labelled=None) for row in marks]
    scores.class_changes = class_changes(marks, rows.places)


def row_scores(rows: PairedRows, distinct: Sequence[int], trusts_labels: bool) -> Scores:
    """Return a target's scores, with no verdict. `distinct` are the indices of the evidence."""
    scores = plain_scores(rows.actual, rows.expected)
    evidence = rows
    if len(distinct) < scores.count:
        evidence = rows.select(distinct)
        once_each = plain_scores(evidence.actual, evidence.expected)
        scores.distinct = DistinctRows(
            count=len(distinct), loss=once_each.loss, agreement=once_each.agreement
        )
    interval = share_interval(np.array(evidence.actual.shares))
    scores.agreement_interval = widened(interval, scores.agreement or 0)
    metric = evidence.expected.measurable_metric
    if metric and scores.drop is not None:
        interval = metric.drop_interval(evidence.expected.counts, evidence.actual.counts)
        scores.drop_interval = widened(interval, scores.drop)
    _add_signs_of_damage(scores, evidence, trusts_labels)
    return scores
