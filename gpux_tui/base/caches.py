"""Emptying the user's cache."""

import shutil
from contextlib import suppress
from pathlib import Path

from gpux_tui.base import drafts
from gpux_tui.base.home import cache_path

# These are listed by name, since GPUX_HOME/cache may hold the files of other programs too.
CACHES = (
    "batches",  # Only earlier releases wrote this one.
    "converters",
    "engines",
    "held",
    "leases",
    "optimized",
    "peaks",
    "probes",
    "requests",
    "searches",
    "variants",
)


def _delete(entry: Path) -> int:
    """Delete a file or folder, and return the bytes freed. Symlinks are never followed."""
    size = 0
    with suppress(FileNotFoundError):  # Its owner, or another `gpux clean`, was quicker.
        if entry.is_dir() and not entry.is_symlink():
            files = (path for path in entry.rglob("*") if path.is_symlink() or path.is_file())
            size = sum(file.lstat().st_size for file in files)
            shutil.rmtree(entry)
        else:
            size = entry.lstat().st_size
            entry.unlink()
    return size


def delete_unused(folder: Path, pattern: str = "*") -> int:
    """Delete a folder's entries, except the drafts of live processes. Return the bytes freed."""
    freed = 0
    for entry in list(folder.glob(pattern)):
        if not drafts.in_use(entry):
            freed += _delete(entry)
    return freed


def delete_dead_drafts(folder: Path) -> int:
    """Delete the drafts that killed commands left in a user's folder. Return the bytes freed."""
    freed = 0
    with suppress(PermissionError):  # The folder is someone else's.
        for draft in drafts.find_abandoned(folder, require_lock=True):
            freed += _delete(draft)
    return freed


def empty_caches() -> int:
    """Delete everything in the cache that is not in use, and return the bytes freed."""
    freed = 0
    for name in CACHES:
        folder = cache_path(name)
        freed += delete_unused(folder)
        with suppress(OSError):  # It is missing, is a symlink, or holds a live draft.
            folder.rmdir()
    return freed
