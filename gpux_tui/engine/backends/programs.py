"""The base of the backends whose files are not ONNX, such as PyTorch's and ExecuTorch's.

Such a program stands in for the project's ONNX model. So it takes and gives tensors under that
model's names, and writes its profile in ONNX Runtime's format.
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

_MAX_REASON_LINES = 3
_MAX_REASON_LENGTH = 400


class Explained(Exception):
    """An error whose message is ready for the user: a cause, and on a second line a remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}")


class ProgramStep(NamedTuple):
    name: str
    op: str
    provider: str
    microseconds: float  # This does not include the time of any other step.


class ProgramRun(NamedTuple):
    microseconds: float
    steps: list[ProgramStep]


@contextmanager
def explained(failure: str, remedy: str = "") -> Iterator[None]:
    """Turn an error in the block into an Explained one whose cause starts with `failure`."""
    try:
        yield
    except (Explained, MemoryError):
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        summary = " ".join(lines[:_MAX_REASON_LINES])
        reason = summary[:_MAX_REASON_LENGTH].rstrip(".") or type(error).__name__
        raise Explained(f"{failure}: {reason}.", remedy) from error


def _trace_event(category: str, name: str, start: float, duration: float) -> dict[str, Any]:
    """Return a complete event ("X") in Chrome's trace format, whose unit is the microsecond."""
    return {
        "cat": category,
        "name": name,
        "ts": start,
        "dur": duration,
        "ph": "X",
        "pid": 0,
        "tid": 0,
    }


def _trace_events(runs: Sequence[ProgramRun]) -> list[dict[str, Any]]:
    """Return the events of a profile in which the runs, and their steps, follow one another."""
    events = []
    run_start = 0.0
    for run in runs:
        events.append(_trace_event("Session", "model_run", run_start, run.microseconds))
        step_start = run_start
        for step in run.steps:
            event = _trace_event("Node", f"{step.name}_kernel_time", step_start, step.microseconds)
            event["args"] = {"op_name": step.op, "provider": step.provider}
            events.append(event)
            step_start += step.microseconds
        run_end = max(step_start, run_start + run.microseconds)
        run_start = run_end + 1
    return events


class Program(Backend):
    """A model in another runtime's own format.

    One thread loads and runs it, since the runtime would give each calling thread its own pool.
    """

    def __init__(self, spec: SessionSpec) -> None:
        self.spec = spec
        os.environ.update(spec.variables)
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="gpux-program")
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

    def _positional_inputs(self, feeds: Mapping[str, Any], count: int) -> list[str]:
        """Return the names of the feeds in order, for a program that takes `count` inputs."""
        names = [name for name in self.spec.input_names if name in feeds]
        if len(names) != count:
            noun = "input" if count == 1 else "inputs"
            raise Explained(
                f"{self.spec.title} takes {count} {noun}, and the ONNX model "
                f"takes {len(names)}: {', '.join(names)}.",
                "Inputs are matched by order, so export both with the same ones.",
            )
        return names

    def _name_outputs(
        self, outputs: Sequence[Any], program_names: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Match outputs to the ONNX model's: by name if the program has them all, else by order."""
        model_names = self.spec.output_names
        if set(model_names) <= set(program_names):
            return {name: outputs[program_names.index(name)] for name in model_names}
        if len(outputs) < len(model_names):
            raise Explained(
                f"{self.spec.title} gives {len(outputs)} of the ONNX model's {len(model_names)} "
                f"outputs: {', '.join(model_names)}.",
                "Outputs are matched by order, so export both with the same ones.",
            )
        return dict(zip(model_names, outputs, strict=False))

    def end_profiling(self) -> str:
        with explained(f"{self.spec.provider} cannot give a profile"):
            runs = self.on_its_thread(self._profiled_runs)
        path = Path(f"{self.spec.profile_prefix}_{os.getpid()}.json")
        path.write_text(json.dumps(_trace_events(runs)))
        return str(path)
