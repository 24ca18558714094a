"""The answers to many rows, whose vectors go to disk once they are large.

An exact KL divergence needs every class's score, but only for a few rows at a time.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.base.spool import Spool
from gpux_tui.tasks.task import Answer, Answers

MAX_MEMORY_BYTES = 8 * 2**20  # Vectors of one kind that take more go to a file.
BLOCK_VALUES = 2**19  # This many are read back at a time.


class _Vectors:
    """Arrays of one shape and type, which are numbered in the order of their arrival."""

    def __init__(self, first: np.ndarray) -> None:
        self.shape = first.shape
        self._dtype = first.dtype
        self._row_bytes = first.nbytes
        self._spool = Spool()
        weakref.finalize(self, self._spool.close)

    def append(self, vector: np.ndarray) -> None:
        try:
            if self._spool.size > MAX_MEMORY_BYTES:
                self._spool.move_to_disk()
            self._spool.append(vector.astype(self._dtype, copy=False).tobytes())
        except OSError as error:
            raise GpuxError(
                f"Cannot keep the answers in {cache_path()}: {error.strerror}.",
                "Free some space there, or use fewer rows with --limit or evaluation.limit.",
            ) from error

    def read(self, number: int) -> np.ndarray:
        content = self._spool.read(number * self._row_bytes, self._row_bytes)
        return np.frombuffer(content, self._dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Stands in for a stacked array. It reads one row for an index, and none for a selection."""

    vectors: _Vectors
    numbers: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), *self.vectors.shape

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int | slice | Sequence[int]) -> "np.ndarray | StoredRows":
        numbers = self.numbers[cast(Any, index)]
        if numbers.ndim == 0:
            return self.vectors.read(int(numbers))
        return replace(self, numbers=numbers)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([self.vectors.read(number) for number in self.numbers.tolist()], dtype)


class AnswerStore:
    """Stacks answers that all have the shapes of the first."""

    def __init__(self) -> None:
        self._columns: dict[str, _Vectors | list[np.ndarray]] = {}
        self._count = 0

    def append(self, answer: Answer) -> None:
        for name, value in answer.items():
            if name not in self._columns:
                self._columns[name] = _Vectors(value) if value.ndim else []
            self._columns[name].append(value)
        self._count += 1

    def stacked(self) -> Answers:
        """Vectors come as `StoredRows`; compute on them through `blocks`."""
        answers: dict[str, Any] = {}
        for name, column in self._columns.items():
            if isinstance(column, list):
                answers[name] = np.array(column)
            else:
                answers[name] = StoredRows(column, np.arange(self._count))
        return answers


def row_count(answers: Answers) -> int:
    return len(next(iter(answers.values())))


def blocks(answers: Answers) -> Iterator[Answers]:
    """Yield consecutive rows as plain arrays. Answers that have no vector come as one block."""
    widths = [math.prod(each.shape[1:]) for each in answers.values() if len(each.shape) > 1]
    count = row_count(answers)
    step = max(BLOCK_VALUES // sum(widths), 1) if any(widths) else count
    for start in range(0, count, step):
        yield {name: np.asarray(values[start : start + step]) for name, values in answers.items()}
