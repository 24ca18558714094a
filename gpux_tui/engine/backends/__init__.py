"""There is one module here for each runtime. Its `load(spec)` returns a Backend."""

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
    """A loaded model. It runs on the provider that was asked for, or raises."""

    load_ms: float
    decoder: Decoder  # The worker sets this if the spec has one.
    device: dict[str, Any] | None = None
    output_shapes: dict[str, list[int]] | None = None  # A dynamic size is -1.
    placement: list[list[Any]] | None = None  # Each node has [provider, name, operator, partition].

    @abstractmethod
    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """Return the outputs by name. Past the timeout, raise TimeoutError if the run can stop."""

    def for_inputs(self, feeds: dict[str, Any]) -> "Backend":
        """Return the backend to run these inputs on: this one, unless it refuses their shapes."""
        return self

    def bare_call(self, feeds: dict[str, Any], on_device: bool) -> Callable[[], object]:
        """Return a function that runs one inference with no overhead of ours, for timing.

        It must be called through `on_its_thread`.
        """
        return partial(self.run, feeds)

    def open_cache(self) -> Cache:
        """Return an empty key-value cache for one sequence."""
        return Cache(self.decoder, self.run)

    def take_part_times(self) -> dict[str, int]:
        """Return the nanoseconds that each part has run since the last call, if there are parts."""
        return {}

    def on_its_thread(self, work: Callable[[], T]) -> T:
        """Call `work` on the thread that the runtime needs, or on this one if any will do."""
        return work()

    def end_profiling(self) -> str:
        """Write the profile, and return its path."""
        raise NotImplementedError("this runtime has no profiler")


def backend_module(name: str) -> ModuleType:
    """Import a backend. A name that starts with a dot is relative to this package."""
    return import_module(name, __package__)
