"""One module for each runtime. Its `load(spec)` gives a Backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from ..cache import Cache
from ..spec import Decoder

T = TypeVar("T")


class Backend(ABC):
    """A loaded model. It runs where it was asked to, or raises."""

    load_ms: float
    decoder: Decoder  # which the worker sets, where the spec has one
    device: dict[str, Any] | None = None
    output_shapes: dict[str, list[int]] | None = None  # with -1 for a dynamic size
    placement: list[list[Any]] | None = None  # of each node: provider, name, operator, partition

    @abstractmethod
    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """The outputs by name. Past the timeout it raises TimeoutError, if it can stop."""

    def for_inputs(self, feeds: dict[str, Any]) -> "Backend":
        """Itself, unless it was built for other shapes."""
        return self

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        """One inference with nothing of ours around it, for timing. Call it `on_its_thread`."""
        return partial(self.run, feeds)

    def open_cache(self) -> Cache:
        """An empty one, for one sequence."""
        return Cache(self.decoder, self.run)

    def on_its_thread(self, work: Callable[[], T]) -> T:
        return work()

    def end_profiling(self) -> str:
        """The path of the profile."""
        raise NotImplementedError("this runtime has no profiler")


def backend_module(name: str) -> ModuleType:
    return import_module(name, __package__)
