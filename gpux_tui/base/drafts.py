"""The `.part-*` folders in which files are drafted, and sweeping up those of dead processes.

A folder's owner holds a lock in it, which the system releases however the process ends.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PREFIX = ".part-"
_LOCK = "gpux.lock"
_DRAFT = "draft"  # made only once the lock is held
_START_SECONDS = 60  # by when an owner has surely taken its lock


def _hold_lock(folder: Path, stack: ExitStack) -> bool:
    """False if another holds it, or if the file system cannot tell."""
    from filelock import FileLock

    with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
        stack.enter_context(FileLock(folder / _LOCK, blocking=False, thread_local=False))
        return True
    return False


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """An empty folder that is deleted after the block, unless it was moved away."""
    sweep(parent, ours=False)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        ExitStack() as stack,
    ):
        _hold_lock(Path(name), stack)
        draft = Path(name, _DRAFT)
        draft.mkdir()
        stack.callback(shutil.rmtree, draft, ignore_errors=True)  # while the lock is still held
        yield draft


def in_use(folder: Path) -> bool:
    with ExitStack() as stack:
        return (folder / _LOCK).exists() and not _hold_lock(folder, stack)


def abandoned(parent: Path, ours: bool) -> Iterator[Path]:
    """The drafts of dead processes. Outside our own folders, only a lock shows that one is ours."""
    for folder in list(parent.glob(f"{PREFIX}*")):
        try:
            names = {entry.name for entry in os.scandir(folder)}
            started = _DRAFT in names or time.time() - folder.stat().st_mtime > _START_SECONDS
        except OSError:
            continue
        is_draft = (ours or _LOCK in names) and not folder.is_symlink()
        if is_draft and started and not in_use(folder):
            yield folder


def sweep(parent: Path, ours: bool) -> None:
    for folder in abandoned(parent, ours):
        shutil.rmtree(folder, ignore_errors=True)
