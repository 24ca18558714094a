"""How far each of a target's predictions agrees with the reference's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic

from gpux_tui.tasks.metrics.metric import Prediction

PairShare = Callable[[Prediction, Prediction], float]


class Agreement(ABC, Generic[Prediction]):
    @abstractmethod
    def add(self, actual: Prediction, expected: Prediction) -> None: ...

    @abstractmethod
    def shares(self) -> list[float]:
        """Return a share from 0 to 1 for each row so far. More rows may be added afterwards."""


class RowAgreement(Agreement[Prediction]):
    """Each row is compared by itself."""

    def __init__(self, share_of: PairShare[Prediction]) -> None:
        self._share_of = share_of
        self._shares: list[float] = []

    def add(self, actual: Prediction, expected: Prediction) -> None:
        self._shares.append(self._share_of(actual, expected))

    def shares(self) -> list[float]:
        return self._shares
