"""A small process that kills its parent's children once the parent is gone.

A worker that is suspended, or inside native code, cannot notice that itself. The parent writes
`+PID` and `-PID` lines here; the pipe closes however the parent ends.
"""

import contextlib
import os
import signal
import subprocess
import sys


def kill_tree(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    children: set[int] = set()
    for line in sys.stdin:
        (children.add if line[0] == "+" else children.discard)(int(line[1:]))
    for pid in children:
        kill_tree(pid)


if __name__ == "__main__":
    main()
