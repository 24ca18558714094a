"""The folders in which environments are built, and deleting those of builds that were killed.

A virtual environment cannot be moved, so it is built where it will stay. Until it is registered,
its builder holds a lock file beside it. The system releases the lock however the builder ends, so
a lock file that nobody holds marks a build that was killed.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpux_tui.base.caches import delete_unused
from gpux_tui.base.home import data_path
from gpux_tui.workers.environments import list_environments

_LOCK_SUFFIX = ".building"


@contextmanager
def build_folder(name: str) -> Iterator[Path]:
    """Make an empty folder for an environment, and delete it if the block fails.

    The environment must be registered inside the block.
    """
    from filelock import FileLock

    folder = data_path("envs", f"{name}-{secrets.token_hex(4)}")
    lock_file = folder.with_name(folder.name + _LOCK_SUFFIX)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock_file):
            folder.mkdir(mode=0o700)
            yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        with suppress(OSError):
            lock_file.unlink()


def delete_abandoned_builds() -> int:
    """Delete the half-built environments of killed processes, and return the bytes freed."""
    from filelock import FileLock

    freed_bytes = 0
    for lock_file in list(data_path("envs").glob(f"*{_LOCK_SUFFIX}")):
        folder = lock_file.with_suffix("")
        with suppress(OSError):  # filelock's Timeout is one, and means that the build is running.
            with FileLock(lock_file, blocking=False):
                if not _is_registered(folder):
                    freed_bytes += delete_unused(folder.parent, folder.name)
            lock_file.unlink(missing_ok=True)
    return freed_bytes


def _is_registered(folder: Path) -> bool:
    pythons = (Path(environment.python) for environment in list_environments())
    return any(python.is_relative_to(folder) for python in pythons)
