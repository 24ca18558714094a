"""How near two scores must be to agree, from all of the reference's scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpux_tui.compare.outliers import extreme_bounds, within_fences

_SHARE_OF_RANGE = 0.05
_SHARE_OF_AN_AMOUNT = 0.5
_MIN_SHARE_OF_RANGE = 0.005
_ROUNDING = 1e-5
_MIN_SCORES_FOR_A_RANGE = 5


@dataclass(frozen=True)
class ScoreScale:
    range: float
    median: float
    # The scores beyond these two are extreme.
    low: float
    high: float
    # Amounts such as prices are all positive, and the small ones may be far below the range.
    are_amounts: bool = False

    @classmethod
    def _with_range(cls, scores: np.ndarray, size: float) -> Self:
        low, high = extreme_bounds(scores)
        return cls(float(size), float(np.median(scores)), float(low), float(high))

    @classmethod
    def of_bounded(cls, scores: np.ndarray, usual_range: float) -> Self:
        """No input takes a probability, or the score of a text, far from the others."""
        size = np.ptp(scores)
        if len(np.unique(scores)) < _MIN_SCORES_FOR_A_RANGE:
            size = max(size, usual_range, np.abs(scores).min())
        return cls._with_range(scores, size)

    @classmethod
    def of_unbounded(cls, scores: np.ndarray) -> Self:
        """One huge input gives one huge score, which must not widen the range for the others."""
        distinct = np.unique(scores)
        if len(distinct) == 1:
            return cls._with_range(scores, abs(distinct[0]))
        usual = distinct[within_fences(distinct)]
        return replace(cls._with_range(scores, np.ptp(usual)), are_amounts=bool(distinct[0] > 0))

    def tolerance(self, score: float) -> float:
        """A score that lies outside the range is measured by its own distance from the middle."""
        size = max(self.range, abs(score - self.median))
        tolerance = _SHARE_OF_RANGE * size
        if self.are_amounts:
            tolerance = min(tolerance, max(_SHARE_OF_AN_AMOUNT * score, _MIN_SHARE_OF_RANGE * size))
        return max(tolerance, _ROUNDING * abs(score))

    def extreme_of(self, score: float) -> str | None:
        if score > self.high:
            return "the highest scores"
        if score < self.low:
            return "the lowest scores"
        return None
