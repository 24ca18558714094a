"""A small process that kills its parent's children once the parent is gone.

A worker that is suspended, or inside native code, cannot notice that itself. The parent writes
`+PID` and `-PID` lines here; the pipe closes however the parent ends.
"""

import contextlib
import os
import signal
import sys

# This script starts sooner without site-packages, but on Windows it needs psutil from there.
PYTHON_FLAGS = ["-P"] if sys.platform == "win32" else ["-I", "-S"]


def _kill_with_psutil(pid: int) -> None:
    """Kill a process and all that it started, on a system that has no process groups."""
    import psutil

    try:
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
    except psutil.Error:  # It has already ended.
        return
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_tree(pid: int) -> None:
    """Kill the leader of a process group, and all that it started."""
    if sys.platform == "win32":
        _kill_with_psutil(pid)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    children: set[int] = set()
    for line in sys.stdin:
        pid = int(line[1:])
        if line.startswith("+"):
            children.add(pid)
        else:
            children.discard(pid)
    for pid in children:
        kill_tree(pid)


if __name__ == "__main__":
    main()
