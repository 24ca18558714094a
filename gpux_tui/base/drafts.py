"""The `.part-*` folders in which files are drafted, and sweeping up those of dead processes.

A folder's owner holds a lock in it, which the system releases however the process ends.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

PREFIX = ".part-"
_LOCK_FILE = "gpux.lock"
_DRAFT_FOLDER = "draft"  # It is made only once the lock is held.
_MAX_START_SECONDS = 60  # By then, a live owner has surely taken its lock.


def _try_lock(folder: Path, stack: ExitStack) -> bool:
    """Lock the folder until the stack closes.

    Return False if it is locked already, or if the file system has no locks.
    """
    from filelock import FileLock

    try:
        stack.enter_context(FileLock(folder / _LOCK_FILE, blocking=False, thread_local=False))
    except (OSError, NotImplementedError):  # filelock's Timeout is an OSError.
        return False
    return True


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Make an empty folder, and delete it after the block unless it was moved away."""
    sweep(parent, require_lock=True)
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        ExitStack() as stack,
    ):
        _try_lock(Path(name), stack)
        draft = Path(name, _DRAFT_FOLDER)
        draft.mkdir()
        # The stack unwinds in reverse, so the draft is deleted while the lock is still held.
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        yield draft


def in_use(folder: Path) -> bool:
    """Return whether a live process holds the folder's lock."""
    if not (folder / _LOCK_FILE).exists():
        return False
    with ExitStack() as stack:
        return not _try_lock(folder, stack)


def _is_abandoned(folder: Path, require_lock: bool) -> bool:
    try:
        names = {entry.name for entry in os.scandir(folder)}
        age_seconds = time.time() - folder.stat().st_mtime
    except OSError:
        return False
    if folder.is_symlink():
        return False
    if require_lock and _LOCK_FILE not in names:
        return False
    has_started = _DRAFT_FOLDER in names or age_seconds > _MAX_START_SECONDS
    return has_started and not in_use(folder)


def find_abandoned(parent: Path, require_lock: bool) -> Iterator[Path]:
    """Yield the drafts of dead processes.

    Set `require_lock` in a user's folder, where only the lock file shows that we made a draft.
    """
    for folder in list(parent.glob(f"{PREFIX}*")):
        if _is_abandoned(folder, require_lock):
            yield folder


def sweep(parent: Path, require_lock: bool) -> None:
    """Delete the drafts that `find_abandoned` finds."""
    for folder in find_abandoned(parent, require_lock):
        shutil.rmtree(folder, ignore_errors=True)
