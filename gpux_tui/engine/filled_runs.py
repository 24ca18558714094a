"""Timing a model on an input that the worker makes, since it is too large to be worth sending."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from .backends import Backend
from .workload import Feeds, RepeatedRuns, SliceTimer, Workload

_ALIGNMENT = 64


@cache
def _ones(count: int) -> np.ndarray:
    """Return ones that start on a cache line. Zeros would all lie in one page of memory."""
    padded = np.ones(count + _ALIGNMENT, np.float32)
    start = -padded.ctypes.data % _ALIGNMENT // padded.itemsize
    return padded[start : start + count]


@dataclass(frozen=True)
class FilledRuns:
    """Repeated runs of a model whose one input is float32 ones."""

    input_name: str
    shape: list[int]
    on_device: bool

    def with_feeds(self, convert: Callable[[Feeds], Feeds]) -> Workload:
        return self

    def stage(self, backend: Backend) -> SliceTimer:
        tensor = _ones(math.prod(self.shape)).reshape(self.shape)
        return RepeatedRuns({self.input_name: tensor}, on_device=self.on_device).stage(backend)
