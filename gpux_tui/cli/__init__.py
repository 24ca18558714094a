"""The command line. Nothing is imported here until `main` is ready for Ctrl+C."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

_INTERRUPTED = 128 + signal.SIGINT
# Imports and graphs make many objects that all stay alive, so collecting often only costs time.
_GC_THRESHOLD = 20_000


def __getattr__(name: str) -> Any:
    """Import `app` and `execute` when they are first used."""
    if name not in ("app", "execute"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.commands"), name)


def _exit_at_once(*_: object) -> None:
    os._exit(_INTERRUPTED)


def main() -> None:
    # Before and after the command there is nothing to clear away, so Ctrl+C just exits.
    command_handler = signal.getsignal(signal.SIGINT)
    outer_handler = signal.SIG_IGN if command_handler == signal.SIG_IGN else _exit_at_once
    signal.signal(signal.SIGINT, outer_handler)

    gc.set_threshold(_GC_THRESHOLD)
    from gpux_tui.cli.commands import execute
    from gpux_tui.cli.stopping import stopper

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    stopper.install()
    try:
        signal.signal(signal.SIGINT, command_handler)
        status = execute(sys.argv[1:])
        # This is inside the `try`, so that a Ctrl+C just before it is still caught.
        signal.signal(signal.SIGINT, outer_handler)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, outer_handler)
        status = _INTERRUPTED
    gc.freeze()  # This spares the interpreter a last walk over all objects.
    sys.exit(stopper.status or status)
