"""What tests share: running the command line, and waiting for a condition."""

import contextlib
import io
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpux_tui import cli
from gpux_tui.cli import terminal

ROOT = Path(__file__).parents[2]
GPUX = [sys.executable, "-m", "gpux_tui"]  # for a test that needs a process of its own


def _refuse(constant):
    raise ValueError(f"{constant} is not strict JSON")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)


def gpux(*arguments):
    """Run a command in this process, which saves starting Python. Its workers are real."""
    out, err = io.StringIO(), io.StringIO()
    terminal.console.cache_clear()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.execute([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=30):
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never held"
        time.sleep(max(0.02, waited / 50))  # Some conditions read every process of the machine.
    return value
