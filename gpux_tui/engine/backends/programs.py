"""What the runtimes of other formats share. Their programs stand in for the project's ONNX model.

So they take and give tensors under that model's names, and write ONNX Runtime's kind of profile.
"""

import json
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from ..spec import SessionSpec
from . import Backend, T


class Explained(Exception):
    """Its message is ready for the user: a cause, and on a second line a remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}")


class ProgramStep(NamedTuple):
    name: str
    op: str
    provider: str
    microseconds: float  # without those of any other step


class ProgramRun(NamedTuple):
    microseconds: float
    steps: list[ProgramStep]


@contextmanager
def explained(failure: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (Explained, MemoryError):
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        reason = " ".join(lines[:3])[:400].rstrip(".") or type(error).__name__
        raise Explained(f"{failure}: {reason}.", remedy) from error


def _events(runs: Sequence[ProgramRun]) -> Iterator[dict[str, Any]]:
    """Steps are laid end to end."""
    start, place = 0.0, {"ph": "X", "pid": 0, "tid": 0}
    for run in runs:
        yield {"cat": "Session", "name": "model_run", "ts": start, "dur": run.microseconds, **place}
        now = start
        for name, op, provider, length in run.steps:
            event = {"cat": "Node", "name": f"{name}_kernel_time", "ts": now, "dur": length}
            yield event | place | {"args": {"op_name": op, "provider": provider}}
            now += length
        start = max(now, start + run.microseconds) + 1


class Program(Backend):
    """One thread loads and runs it, since each calling thread would get a pool of its own."""

    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        os.environ.update(spec.variables)
        self._thread = ThreadPoolExecutor(1, "gpux-program")
        with explained(f"{spec.provider} does not start", "See: gpux providers --refresh"):
            self.on_its_thread(self._start_runtime)
        started = perf_counter()
        remedy = "Check that the file is whole, and that this version of the runtime made it."
        with explained(f"{spec.provider} cannot load {spec.title}", remedy):
            self.on_its_thread(self._load)
        self.load_ms = (perf_counter() - started) * 1000

    @abstractmethod
    def _start_runtime(self) -> None: ...

    @abstractmethod
    def _load(self) -> None: ...

    @abstractmethod
    def _run(self, feeds: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _profiled_runs(self) -> list[ProgramRun]: ...

    def on_its_thread(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()

    def run(self, feeds: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        with explained(f"{self.spec.provider} failed to run {self.spec.title}"):
            return self.on_its_thread(partial(self._run, feeds))

    def _in_order(self, feeds: Mapping[str, Any], count: int) -> list[str]:
        """The names of the inputs, for a program that takes this many by position."""
        names = [name for name in self.spec.input_names if name in feeds]
        if len(names) != count:
            raise Explained(
                f"{self.spec.title} takes {count} input{'s' * (count != 1)}, and the ONNX model "
                f"takes {len(names)}: {', '.join(names)}.",
                "Inputs are matched by order, so export both with the same ones.",
            )
        return names

    def _named(self, outputs: Sequence[Any], own_names: Sequence[str] = ()) -> dict[str, Any]:
        """By name where the program has the model's names, and else by order."""
        wanted = self.spec.output_names
        if set(wanted) <= set(own_names):
            return {name: outputs[own_names.index(name)] for name in wanted}
        if len(outputs) < len(wanted):
            raise Explained(
                f"{self.spec.title} gives {len(outputs)} of the ONNX model's {len(wanted)} "
                f"outputs: {', '.join(wanted)}.",
                "Outputs are matched by order, so export both with the same ones.",
            )
        return dict(zip(wanted, outputs, strict=False))

    def end_profiling(self) -> str:
        with explained(f"{self.spec.provider} cannot give a profile"):
            runs = self.on_its_thread(self._profiled_runs)
        path = Path(f"{self.spec.profile_prefix}_{os.getpid()}.json")
        path.write_text(json.dumps(list(_events(runs))))
        return str(path)
