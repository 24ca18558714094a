"""A target's results class by class, and the classes that it has clearly spoiled."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from gpux_tui.accuracy.tally import Tally
from gpux_tui.compare.scores import ClassChange, ClassChangeKind
from gpux_tui.tasks.metrics.marks import Marks, RowMarks

# Chance alone raises an alarm for any class in at most this share of evaluations.
_FALSE_ALARM_RATE = 0.01
# Some classes are harder than others, so chance may change several times the usual share of one.
_HARD_CLASS_FACTOR = 4
_MIN_CHANCE = 0.05
_MAX_CHANCE = 0.5
_MIN_CHANGED: dict[ClassChangeKind, int] = {"lost": 3, "added": 10}


class ClassResult(BaseModel):
    """The shares of a class that the reference and a target find, or the class's own metric.

    With no labels, the reference's answers stand for them.
    """

    label: str
    count: int
    reference: float
    value: float


def _largest_losses_first(results: Iterable[ClassResult]) -> list[ClassResult]:
    return sorted(results, key=lambda result: (result.value - result.reference, result.label))


def _shares_found(rows: Sequence[RowMarks]) -> list[ClassResult]:
    labelled_rows = [row for row in rows if row.labelled is not None]
    counts: Counter[str] = Counter()
    by_reference: Counter[str] = Counter()
    by_target: Counter[str] = Counter()
    for row in labelled_rows or rows:
        truth = frozenset(mark for mark in _truth(row) if mark.is_class)
        counts.update(_labels(truth))
        by_reference.update(_labels(truth & row.expected))
        by_target.update(_labels(truth & row.actual))
    results = [
        ClassResult(
            label=label,
            count=count,
            reference=by_reference[label] / count,
            value=by_target[label] / count,
        )
        for label, count in counts.items()
    ]
    return _largest_losses_first(results)


def class_results(actual: Tally, expected: Tally) -> list[ClassResult]:
    """Return a result for each class that has rows, with the largest losses first."""
    metric = expected.measurable_metric
    by_reference = metric.by_class(expected.counts) if metric else None
    if not (metric and by_reference):
        return _shares_found(actual.marks)
    by_target = metric.by_class(actual.counts) or {}
    return _largest_losses_first(
        ClassResult(label=label, count=count, reference=reference, value=by_target[label][1])
        for label, (count, reference) in by_reference.items()
    )


def _truth(row: RowMarks) -> Marks:
    return row.expected if row.labelled is None else row.labelled


def _labels(marks: Marks) -> Iterator[str]:
    return (mark.label for mark in marks)


@dataclass
class _Changes:
    """The changes of one kind to one class."""

    count: int = 0  # This many could have changed for the worse.
    worse: int = 0
    better: int = 0
    rows: list[int] = field(default_factory=list)


def _add(
    changes: defaultdict[str, _Changes], index: int, at_stake: Marks, worse: Marks, better: Marks
) -> None:
    for label in _labels(at_stake):
        changes[label].count += 1
    for label in _labels(worse):
        changes[label].worse += 1
        changes[label].rows.append(index)
    for label in _labels(better):
        changes[label].better += 1


def _losses(rows: Iterable[RowMarks]) -> dict[str, _Changes]:
    """Count what the reference rightly finds and the target does not."""
    changes: defaultdict[str, _Changes] = defaultdict(_Changes)
    for index, row in enumerate(rows):
        found_before = _truth(row) & row.expected
        found = _truth(row) & row.actual
        _add(changes, index, found_before, found_before - found, found - found_before)
    return changes


def _additions(rows: Iterable[RowMarks]) -> dict[str, _Changes]:
    """Count what the target wrongly adds. One wrong class in place of another does no harm."""
    changes: defaultdict[str, _Changes] = defaultdict(_Changes)
    for index, row in enumerate(rows):
        truth = _truth(row)
        added: Marks = frozenset()
        removed: Marks = frozenset()
        if row.expected == truth:
            added = row.actual - truth
        elif row.actual == truth:
            removed = row.expected - truth
        _add(changes, index, row.actual, added, removed)
    return changes


def binomial_tail(hits: int, count: int, chance: float) -> float:
    """Return the probability of at least this many hits."""
    total = 0.0
    for k in range(hits, count + 1):
        log_ways = math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        total += math.exp(log_ways + k * math.log(chance) + (count - k) * math.log1p(-chance))
    return total


def _beyond_chance(
    kind: ClassChangeKind, changes: Mapping[str, _Changes], places: Sequence[str]
) -> Iterator[ClassChange]:
    """Test each class against the others, with Bonferroni's correction for their number."""
    min_changed = _MIN_CHANGED[kind]
    tested = sum(of_class.count >= min_changed for of_class in changes.values())
    total_count = sum(of_class.count for of_class in changes.values())
    total_worse = sum(of_class.worse for of_class in changes.values())
    for label, of_class in changes.items():
        changed = of_class.worse - of_class.better
        if changed < min_changed:
            continue
        usual_share = (total_worse - of_class.worse) / max(total_count - of_class.count, 1)
        chance = min(max(_HARD_CLASS_FACTOR * usual_share, _MIN_CHANCE), _MAX_CHANCE)
        if tested * binomial_tail(changed, of_class.count, chance) < _FALSE_ALARM_RATE:
            example = places[of_class.rows[0]]
            yield ClassChange(
                label=label, kind=kind, changed=changed, count=of_class.count, example=example
            )


def _worst_first(change: ClassChange) -> tuple[float, int]:
    return -change.share, -change.changed


def class_changes(rows: Sequence[RowMarks], places: Sequence[str]) -> list[ClassChange]:
    """Return the classes that changed for the worse by more than chance explains.

    Whether a change is large enough to matter is for the limits to say.
    """
    lost = _beyond_chance("lost", _losses(rows), places)
    added = _beyond_chance("added", _additions(rows), places)
    return [*sorted(lost, key=_worst_first), *sorted(added, key=_worst_first)]
