"""The F1 of spans. A span is right only if its label and both of its ends are."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from gpux_tui.compare.scores import MetricInfo
from gpux_tui.datasets.spans import MarkedText, Span
from gpux_tui.tasks.metrics.metric import Counts, Metric, Prediction


def _on_words(spans: Sequence[Span], words: Sequence[tuple[int, int]]) -> list[Span]:
    """Return the spans as whole words of the data set, which may be larger than the model's.

    A word belongs to the span that has its first character, as if that span had tagged it.
    """
    word_starts = [start for start, _ in words]
    moved = []
    for span in spans:
        first = bisect.bisect_left(word_starts, span.start)
        last = bisect.bisect_left(word_starts, span.end) - 1
        if first <= last:
            moved.append(Span(words[first][0], words[last][1], span.label))
    return moved


class SpanF1(Metric[Prediction, MarkedText]):
    """It counts the spans of all rows and labels together, as CoNLL's script does."""

    info = MetricInfo(name="f1", unit="share")

    def __init__(self, spans_of: Callable[[Prediction], Sequence[Span]]) -> None:
        self._spans_of = spans_of

    def row(self, prediction: Prediction, label: MarkedText) -> Counts:
        """Return the numbers of right, predicted and labelled spans."""
        predicted = self._spans_of(prediction)
        if label.words is not None:
            predicted = _on_words(predicted, label.words)
        right = set(predicted) & set(label.spans)
        return len(right), len(predicted), len(label.spans)

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        if not rows[:, 2].any():
            return "No row is labelled with a span, so there is no F1 to measure."
        return None

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        right, predicted, labelled = weights @ rows
        return float(2 * right / (predicted + labelled)) if right else 0.0
