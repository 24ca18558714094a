"""Whether a search among a target's vectors finds what one among the reference's finds.

Cosine alone cannot tell, since the vectors of many models share a large offset.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpux_tui.tasks.arithmetic import unit_length
from gpux_tui.tasks.metrics.agreement import Agreement, PairShare
from gpux_tui.tasks.metrics.metric import Prediction

_MAX_NEIGHBOURS = 10
_VECTORS_PER_NEIGHBOUR = 10  # Among few vectors, ten neighbours would be nearly all of them.
# A row searches only this many rows around it, so that time grows as the data does.
_CORPUS_ROWS = 1000
# A near tie is within this many standard deviations of a vector's similarities to the others.
_NEAR_TIE = 0.25
_SAME_VECTOR = 1 - 1e-6


def _similarities(vectors: Sequence[np.ndarray], query_count: int) -> np.ndarray:
    """Return the cosine of each of the last vectors with every vector."""
    units = np.stack([unit_length(vector.astype(np.float64)) for vector in vectors])
    return np.asarray(units[-query_count:] @ units.T)


def _share_found(actual: np.ndarray, expected: np.ndarray) -> float:
    """Compare one vector's similarities to the others, by the target and by the reference."""
    if not len(expected):
        return 1.0
    count = min(max(len(expected) // _VECTORS_PER_NEIGHBOUR, 1), _MAX_NEIGHBOURS)
    found = np.argpartition(-actual, count - 1)[:count]
    last_neighbour = np.partition(expected, -count)[-count]
    is_near_enough = expected[found] >= last_neighbour - _NEAR_TIE * expected.std()
    return float(is_near_enough.mean())


def neighbours_found(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], query_count: int
) -> list[float]:
    """For each of the last vectors, return the share of its neighbours that the target finds."""
    actual_rows = _similarities(actual, query_count)
    expected_rows = _similarities(expected, query_count)
    shares = []
    for index in range(query_count):
        # Any model finds a text itself, and its copies.
        is_other = expected_rows[index] < _SAME_VECTOR
        is_other[len(expected) - query_count + index] = False
        shares.append(_share_found(actual_rows[index, is_other], expected_rows[index, is_other]))
    return shares


class _RowVectors(NamedTuple):
    actual: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    own_share: float  # This is how far the row agrees by itself.


class NeighbourAgreement(Agreement[Prediction]):
    """A row agrees as far as its neighbours are found, and no further than it does by itself."""

    def __init__(
        self,
        vectors_of: Callable[[Prediction], Sequence[np.ndarray]],
        share_of: PairShare[Prediction],
    ) -> None:
        self._vectors_of = vectors_of
        self._share_of = share_of
        self._corpus: deque[_RowVectors] = deque(maxlen=_CORPUS_ROWS)
        self._waiting = 0  # This many of the corpus's last rows have not searched it yet.
        self._settled: list[float] = []

    def add(self, actual: Prediction, expected: Prediction) -> None:
        own_share = self._share_of(actual, expected)
        row = _RowVectors(self._vectors_of(actual), self._vectors_of(expected), own_share)
        self._corpus.append(row)
        self._waiting += 1
        if self._waiting == _CORPUS_ROWS:
            self._settled += self._search()
            self._waiting = 0

    def _search(self) -> list[float]:
        if not self._waiting:
            return []
        queries = list(self._corpus)[-self._waiting :]
        actual = [vector for row in self._corpus for vector in row.actual]
        expected = [vector for row in self._corpus for vector in row.expected]
        found = neighbours_found(actual, expected, sum(len(row.expected) for row in queries))
        shares = []
        start = 0
        for row in queries:
            end = start + len(row.expected)
            shares.append(min(row.own_share, float(np.mean(found[start:end]))))
            start = end
        return shares

    def shares(self) -> list[float]:
        return self._settled + self._search()
