"""A private copy of a model that has external data.

ONNX Runtime maps such data from its file, so a session's answers change when the file does. Its
option to take the data from memory still maps the weights of If and Loop bodies.
"""

import contextlib
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpux_tui.base.files import Stamp, staging, stamp
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job

# This script deletes a folder when its stdin closes, which happens however this process ends.
# Its pause lets the workers exit first, since Windows cannot delete a file that is open.
_JANITOR = "import shutil, sys, time; sys.stdin.read(); time.sleep(0.5); shutil.rmtree(sys.argv[1])"


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Provide a folder that is deleted even if this process is killed. It may hold gigabytes."""
    held = cache_path("held")
    with staging(held / "model") as folder:
        # The folder lies inside a temporary one, which must be deleted with it.
        outermost = held / folder.relative_to(held).parts[0]
        with subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, outermost],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as janitor:
            try:
                yield folder
            finally:
                janitor.kill()


class PrivateCopy:
    """A copy of a model's files. It is deleted when the last reference to it goes."""

    def __init__(self, graphs: Sequence[Sequence[Path]], job: Job) -> None:
        """Each of `graphs` is an ONNX file, followed by its external data."""
        self.files: list[Path] = []
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(_private_folder())
            for number, files in enumerate(graphs):
                for file in files:
                    job.say(f"Copying {file.name}")
                    copy = folder / str(number) / file.relative_to(files[0].parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    self.files.append(copy)
            # The copy is complete, so the folder now lives as long as this object does.
            cleanup = stack.pop_all()
            weakref.finalize(self, cleanup.close)


_Version = tuple[tuple[Path, Stamp | None], ...]
_copies: weakref.WeakValueDictionary[_Version, PrivateCopy] = weakref.WeakValueDictionary()
_copying = threading.Lock()


def private_copy(graphs: Sequence[Sequence[Path]], job: Job) -> PrivateCopy:
    """Return a copy of the files. Sessions of the same files share it, and so share memory."""
    version = tuple((file, stamp(file)) for files in graphs for file in files)
    with _copying:
        copy = _copies.get(version)
        if copy is None or not all(file.is_file() for file in copy.files):
            copy = PrivateCopy(graphs, job)
            _copies[version] = copy
        return copy
