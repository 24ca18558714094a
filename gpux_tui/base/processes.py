"""Child processes that never outlive this one."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol, cast

from gpux_tui.base import guardian
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import strip_colour

# Children are kept out of the terminal's reach, so that Ctrl+C goes to this process alone.
_DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

OUR_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
_ENDING_SECONDS = 30.0
_GUARDIAN_EXIT_SECONDS = 2
_MAX_LOG_LINES = 60
_MAX_CAUSE_LENGTH = 600
_guardian_lock = threading.Lock()
_guardian: subprocess.Popen[bytes] | None = None


def _tell_guardian(line: str) -> None:
    """Send a line to the guardian process, starting it if it is not running."""
    global _guardian
    with _guardian_lock:
        if _guardian is None or _guardian.poll() is not None:
            _guardian = subprocess.Popen(
                [sys.executable, *guardian.PYTHON_FLAGS, guardian.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                **_DETACHED,
            )
        with contextlib.suppress(OSError, ValueError):  # It was already stopped at exit.
            cast(IO[bytes], _guardian.stdin).write(f"{line}\n".encode())


@atexit.register
def _stop_guardian() -> None:
    with _guardian_lock:
        if _guardian is None:
            return
        cast(IO[bytes], _guardian.stdin).close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A fork still holds the pipe.
            _guardian.wait(_GUARDIAN_EXIT_SECONDS)


class Process(Protocol):
    """A child process, on this machine or another."""

    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def wait(self) -> int:
        """Wait for the exit status. Raise if the machine can no longer be reached."""

    def kill(self) -> None: ...


class Child:
    """A process with piped streams. `kill` ends it and all it started, from any thread."""

    def __init__(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
        merge_output: bool = False,
    ) -> None:
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_output else subprocess.PIPE,
                env=variables,
                **_DETACHED,
            )
        except OSError as error:
            raise GpuxError(
                f"Cannot start {command[0]}: {error.strerror}.",
                "Check that it is an executable program.",
            ) from error
        self.stdin = cast(IO[bytes], self.process.stdin)
        self.stdout = cast(IO[bytes], self.process.stdout)
        self.stderr = cast(IO[bytes], self.process.stderr)
        self._kill_lock = threading.Lock()
        self._reaped = False
        _tell_guardian(f"+{self.process.pid}")

    def wait(self) -> int:
        return self.process.wait()

    def _reap(self) -> None:
        """Kill the child and wait for it to end. Raise if it cannot be killed."""
        try:
            self.process.kill()
        except PermissionError:  # Windows also says this of a process that is already ending.
            try:
                self.process.wait(_ENDING_SECONDS)
            except subprocess.TimeoutExpired as error:
                cause = f"The system does not allow process {self.process.pid} to be stopped."
                raise GpuxError(cause, "End it yourself.") from error
        self.process.wait()

    def kill(self) -> None:
        with self._kill_lock:
            if self._reaped:
                return
            guardian.kill_tree(self.process.pid)
            self._reap()
            self._reaped = True
            _tell_guardian(f"-{self.process.pid}")
            with contextlib.suppress(OSError):
                self.stdin.close()


def own_module(name: str) -> list[str]:
    """Return the command that runs one of our modules."""
    # -P keeps a project's files off the import path.
    return [sys.executable, "-P", "-m", name]


def child_variables(own_python: bool = True) -> dict[str, str]:
    """Return a child's environment variables. Another Python does not get our import paths."""
    variables = {**os.environ, **OUR_VARIABLES}
    if not own_python:
        for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
            variables.pop(name, None)
    return variables


def decode_line(line: bytes) -> str:
    return strip_colour(line.decode(errors="replace")).rstrip()


def run_step(
    title: str,
    command: Sequence[str | Path],
    job: Job,
    variables: Mapping[str, str] | None = None,
    remedy: str = "",
) -> None:
    """Run a command to its end, with its output as the job's progress."""
    job.say(title)
    child = Child(command, variables or child_variables(), merge_output=True)
    follow(title, child, job, remedy)


def follow(title: str, child: Process, job: Job, remedy: str = "") -> None:
    """Report a running child's stdout as the job's progress, and raise if the child fails."""
    tail: deque[str] = deque(maxlen=_MAX_LOG_LINES)
    try:
        with job.stopping(child.kill), child.stdout:
            child.stdin.close()
            for raw_line in child.stdout:
                line = decode_line(raw_line)
                if line:
                    tail.append(line)
                    job.say(f"{title}: {line.strip()}")
            status = child.wait()
    finally:
        child.kill()
    job.check()
    if status != 0:
        cause = _last_error(list(tail)) or f"exit status {status}"
        raise RunError(f"{title} failed: {cause}.", remedy, "\n".join(tail))


def _last_error(lines: list[str]) -> str:
    """Return the text from the last "error:" on, or else the last line.

    That is where our own scripts, and uv, put the cause of a failure.
    """
    start = len(lines) - 1
    for index, line in enumerate(lines):
        if line.startswith(("error:", "  ×")):
            start = index
    words = " ".join(lines[start:]).split()
    cause = " ".join(words).removeprefix("error: ")
    return cause[:_MAX_CAUSE_LENGTH].rstrip(".")
