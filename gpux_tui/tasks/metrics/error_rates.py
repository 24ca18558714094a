"""The share of a label's words, or of its characters, that a transcript gets wrong."""

from collections.abc import Callable, Sequence

import numpy as np

from gpux_tui.compare.scores import MetricInfo
from gpux_tui.tasks.metrics.metric import Counts, Metric, Prediction
from gpux_tui.tasks.words import edit_distance

_HOPELESS_RATE = 0.9
_MIN_UNITS_TO_DOUBT = 50

# This gives the normalized words of a prediction, and those of a label.
WordsOf = Callable[[Prediction, str], tuple[list[str], list[str]]]


class WordErrorRate(Metric[Prediction, str]):
    """It is all the edits over all the words, so a long row counts for more than a short one."""

    info = MetricInfo(name="wer", unit="share", higher_is_better=False)
    counts_edits = True
    # In fewer, a point is a handful of edits, and chance would fail a sound model on one half of
    # the data or the other about as often as not.
    _min_units_to_confirm = 1000

    def __init__(self, words_of: WordsOf[Prediction]) -> None:
        self._words_of = words_of

    def _units(self, words: list[str]) -> Sequence[str]:
        return words

    def row(self, prediction: Prediction, label: str) -> Counts:
        actual, expected = map(self._units, self._words_of(prediction, label))
        return edit_distance(actual, expected), len(expected)

    def total(self, rows: np.ndarray, weights: np.ndarray) -> float:
        edits, count = weights @ rows
        return float(edits / max(count, 1))

    def why_unmeasurable(self, rows: np.ndarray) -> str | None:
        return None if rows[:, 1].any() else "The labels have no words."

    def can_confirm(self, rows: np.ndarray) -> bool:
        return bool(rows[:, 1].sum() >= self._min_units_to_confirm)

    def doubt_about_labels(self, rows: np.ndarray) -> str | None:
        rate = self.value(rows)
        if rows[:, 1].sum() < _MIN_UNITS_TO_DOUBT or rate < _HOPELESS_RATE:
            return None
        return (
            f"the reference's {self.info.name} is {rate:.0%}. Check their column, their order and "
            "the language."
        )


class CharacterErrorRate(WordErrorRate[Prediction]):
    info = MetricInfo(name="cer", unit="share", higher_is_better=False)
    _min_units_to_confirm = 5000

    def _units(self, words: list[str]) -> Sequence[str]:
        return " ".join(words)
