"""F1 scores, of spans and of classes."""

import bisect
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gpux_tui.compare.scores import MetricInfo
from gpux_tui.datasets.spans import MarkedText, Span
from gpux_tui.tasks.metrics.metric import Counts, Label, Metric, Prediction


def on_words(spans: Sequence[Span], words: Sequence[tuple[int, int]] | None) -> list[Span]:
    """Return the spans as whole words of the data set, which may be larger than the model's.

    A word belongs to the span that has its first character, as if that span had tagged it.
    """
    if words is None:
        return list(spans)
    word_starts = [start for start, _ in words]
    moved = []
    for span in spans:
        first = bisect.bisect_left(word_starts, span.start)
        last = bisect.bisect_left(word_starts, span.end) - 1
        if first <= last:
            moved.append(Span(words[first][0], words[last][1], span.label))
    return moved


class _MicroF1(Metric[Prediction, Label]):
    """It counts all rows and classes together. A row's counts are right, predicted and labelled."""

    info = MetricInfo(name="f1", unit="share")
    noun: str

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        if not rows[:, 2].any():
            return f"No row is labelled with a {self.noun}, so there is no F1 to measure."
        return None

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        right, predicted, labelled = weights @ rows
        return float(2 * right / (predicted + labelled)) if right else 0.0


class SpanF1(_MicroF1[Prediction, MarkedText]):
    """As in CoNLL's script, a span is right only if its label and both of its ends are."""

    noun = "span"

    def __init__(self, spans_of: Callable[[Prediction], Sequence[Span]]) -> None:
        self._spans_of = spans_of

    def row(self, prediction: Prediction, label: MarkedText) -> Counts:
        predicted = on_words(self._spans_of(prediction), label.words)
        right = set(predicted) & set(label.spans)
        return len(right), len(predicted), len(label.spans)


class MultiLabelF1(_MicroF1[Prediction, frozenset[int]]):
    noun = "class"

    def __init__(self, classes_of: Callable[[Prediction], frozenset[int]]) -> None:
        self._classes_of = classes_of

    def row(self, prediction: Prediction, label: frozenset[int]) -> Counts:
        predicted = self._classes_of(prediction)
        return len(predicted & label), len(predicted), len(label)


class _ClassCounter:
    """It counts classes under any weights of their rows, so that a resample needs no loop."""

    def __init__(self, classes_by_row: Sequence[frozenset[int]]) -> None:
        sizes = [len(classes) for classes in classes_by_row]
        self._rows = np.repeat(np.arange(len(sizes)), sizes)
        self.classes = np.fromiter(itertools.chain(*classes_by_row), np.int64)

    def counts(self, weights: np.ndarray, class_count: int) -> np.ndarray:
        return np.bincount(self.classes, weights[self._rows], minlength=class_count)


class MacroF1(Metric[Prediction, frozenset[int]]):
    """As in scikit-learn, it is the mean F1 of the classes that are labelled or predicted."""

    info = MetricInfo(name="macro_f1", unit="share")

    def __init__(self, classes_of: Callable[[Prediction], frozenset[int]]) -> None:
        self._classes_of = classes_of

    def row(self, prediction: Prediction, label: frozenset[int]) -> Counts:
        return self._classes_of(prediction), label

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        if not any(rows[:, 1]):
            return "No row is labelled with a class, so there is no F1 to measure."
        return None

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        return self.statistic(rows)(weights)

    def statistic(self, rows: np.ndarray) -> Callable[[np.ndarray], float]:
        right = _ClassCounter([predicted & labelled for predicted, labelled in rows])
        predicted = _ClassCounter(list(rows[:, 0]))
        labelled = _ClassCounter(list(rows[:, 1]))
        class_count = 1 + max(predicted.classes.max(initial=0), labelled.classes.max(initial=0))

        def mean_f1(weights: np.ndarray) -> float:
            totals = predicted.counts(weights, class_count) + labelled.counts(weights, class_count)
            is_present = totals > 0
            if not is_present.any():
                return 0.0
            hits = right.counts(weights, class_count)
            return float(np.mean(2 * hits[is_present] / totals[is_present]))

        return mean_f1
