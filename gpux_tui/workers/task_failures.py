"""Wording what went wrong in a task file, at its own file and line."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpux_tui.base.errors import RunError, RunTimeout, WorkerDied
from gpux_tui.base.text import shorten

# These match what Python's faulthandler writes. It lists the innermost frame first.
_DUMP_START = re.compile(r"Timeout \(\d+:[\d:.]+\)!|Fatal Python error: (.*)")
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in ')
_MAX_SUMMARY_LENGTH = 400


class TaskRaised(RunError):
    """A function of the task raised an exception, or returned what it may not."""


class TimeLimit(NamedTuple):
    seconds: float
    key: str = "runtime.timeout"  # This key of gpux.yml sets it.


@dataclass(frozen=True)
class TaskSource:
    """The files of a task, by which its frames are told from those of its libraries."""

    file: Path
    modules: Collection[Path]
    lines: Mapping[str, int]  # This is the line at which the file defines each name.

    def place_of(self, function: str) -> str:
        line = self.lines.get(function)
        return f"{self.file.name}:{line}" if line else self.file.name

    def _place(self, frames: Sequence[Sequence[Any]], function: str) -> str:
        """Name the innermost of the task's frames, and any line of the task file above it."""
        names = {}
        for module in self.modules:
            name = module.relative_to(self.file.parent).as_posix()
            names[str(module)] = name
            # faulthandler escapes what is not ASCII.
            names[str(module).encode("ascii", "backslashreplace").decode()] = name
        own = [(names[file], line) for file, line in frames if file in names]
        if not own:
            return self.place_of(function)
        name, line = own[-1]
        callers = [number for caller, number in own if caller == self.file.name]
        if name != self.file.name and callers:
            return f"{name}:{line}, from {self.file.name}:{callers[-1]}"
        return f"{name}:{line}"

    def raised(self, function: str, failure: Mapping[str, Any]) -> TaskRaised:
        subject = _subject(function)
        if "misuse" in failure:
            return TaskRaised(f"{self.place_of(function)}: {subject} {failure['misuse']}.")
        summary = shorten(" ".join(failure["summary"].split()), _MAX_SUMMARY_LENGTH).rstrip(".")
        cause = f"{self._place(failure['frames'], function)}: {subject} raised {summary}."
        remedy = ""
        if failure["missing_module"]:
            remedy = (
                "Set task_env in gpux.yml to an environment that has it (gpux env add NAME "
                "--python PATH). If it lies beside the task, list it in task_files."
            )
        return TaskRaised(cause, remedy, failure["traceback"])

    def stopped(self, function: str, error: RunError, limit: TimeLimit) -> RunError:
        """Explain a worker that ended during a call, from what it logged last."""
        starts = list(_DUMP_START.finditer(error.log))
        dump = error.log[starts[-1].start() :] if starts else ""
        place = self._place(_DUMPED_FRAME.findall(dump)[::-1], function)
        subject = _subject(function)
        if isinstance(error, RunTimeout) or dump.startswith("Timeout"):
            return RunTimeout(
                f"{place}: {subject} did not finish in {limit.seconds:.3g} s, and was stopped.",
                f"If it needs that long, raise {limit.key} in gpux.yml.",
                error.log,
            )
        how = f"{starts[-1][1]}." if starts else error.cause
        return WorkerDied(f"{place}: {subject} ended its process. {how}", "", error.log)


def _subject(function: str) -> str:
    return {"load": "the file", "hold": "metric", "hold_rows": "metric"}.get(function, function)
