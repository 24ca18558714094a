"""A ratio and its interval, from the log ratios that the rounds of a race measured.

The unit of evidence is a round, since a process keeps its luck, such as where its memory lies, for
as long as it lives. Tests on single runs find differences between a thing and itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpux_tui.base.student import student_t

MIN_DIFFERENCE = math.log(1.01)  # A smaller difference is a tie, however certain it is.
_RESOLUTION = math.log(1.02)  # A tie is settled once a difference of this size is ruled out.
# The last look and all the earlier ones have these risks of a false call, under 1% together.
_FINAL_RISK = 0.005
_EARLY_RISK = 0.003
_TRIMMED_SHARE = 0.2  # So many of the rounds at each end are left out, as a disturbed one would be.
_PRIOR_WEIGHT = 2  # The usual deviation counts as this many rounds.
_FEW_ROUNDS = 3  # With more rounds than this, it begins to fade.
# A process's luck is not this large in every one of two rounds, or of three or more.
_BEYOND_LUCK_IN_TWO = math.log(1.6)
_BEYOND_LUCK = math.log(1.25)
# A median's standard error is this times the median absolute deviation, over the root of the count.
_MEDIAN_ERROR_FACTOR = 1.86


def _variance_of_median(values: np.ndarray) -> float:
    deviation = np.median(np.abs(values - np.median(values)))
    return float(_MEDIAN_ERROR_FACTOR * deviation) ** 2 / len(values)


@dataclass(frozen=True)
class LogRatio:
    """A trimmed mean of the rounds' medians, with Yuen's standard error."""

    value: float
    error: float
    degrees: int
    medians: tuple[float, ...]  # They are in ascending order.

    @classmethod
    def of(cls, rounds: Sequence[np.ndarray], usual_deviation: float) -> Self:
        """A few rounds may agree by chance, so the usual deviation counts as two more of them.

        It fades as rounds come in, down to the noise that is seen within them. It never lowers
        the variance that was seen between them.
        """
        medians = np.sort([np.median(pairs) for pairs in rounds])
        count = len(medians)
        trimmed = int(_TRIMMED_SHARE * count)
        kept = medians[trimmed : count - trimmed]
        winsorized = np.clip(medians, kept[0], kept[-1])
        squares = float(winsorized.var()) * count * count / len(kept)
        seen = squares / max(len(kept) - 1, 1)
        within_rounds = float(np.median([_variance_of_median(pairs) for pairs in rounds]))
        usual = max(usual_deviation**2 * min(_FEW_ROUNDS / count, 1), within_rounds)
        degrees = len(kept) - 1 + _PRIOR_WEIGHT
        variance = max(seen, (squares + _PRIOR_WEIGHT * usual) / degrees)
        error = math.sqrt(variance / count)
        return cls(float(kept.mean()), error, degrees, tuple(medians.tolist()))

    def interval(self, risk: float = _FINAL_RISK) -> tuple[float, float]:
        margin = student_t(self.degrees, risk) * self.error
        low = self.value - margin
        high = self.value + margin
        # On a busy machine a large ratio varies too much for a t-test, though its sign is plain.
        beyond_luck = _BEYOND_LUCK if len(self.medians) > 2 else _BEYOND_LUCK_IN_TWO
        if self.medians[0] > beyond_luck:
            low = max(low, MIN_DIFFERENCE)
        if self.medians[-1] < -beyond_luck:
            high = min(high, -MIN_DIFFERENCE)
        return low, high

    def differs(self, risk: float = _FINAL_RISK) -> bool:
        low, high = self.interval(risk)
        excludes_zero = low > 0 or high < 0
        return excludes_zero and abs(self.value) > MIN_DIFFERENCE

    @property
    def is_settled(self) -> bool:
        """Return whether a race may stop here, with a difference or with a tie.

        Each look is another chance of a false call, so it takes a smaller risk than the last. The
        shares 1/2, 1/6, 1/12 and so on add up to 1, however many looks there are.
        """
        look = len(self.medians) - 1
        if look < 1:
            return False
        risk = _EARLY_RISK / (look * (look + 1))
        low, high = self.interval(risk)
        return self.differs(risk) or max(-low, high) < _RESOLUTION
