"""Emptying the user's cache."""

import shutil
from contextlib import suppress
from pathlib import Path

from gpux_tui.base import drafts
from gpux_tui.base.home import cache_path

# By name, since GPUX_HOME may be a folder whose `cache` holds other programs' files too.
CACHES = (
    "batches",
    "converters",
    "engines",
    "held",
    "leases",
    "optimized",
    "probes",
    "requests",
    "searches",
    "variants",
)


def _delete(entry: Path) -> int:
    """The bytes that were freed. What a link leads to is neither counted nor deleted."""
    size = 0
    with suppress(FileNotFoundError):  # its owner, or another clean, was quicker
        if entry.is_dir() and not entry.is_symlink():
            files = (path for path in entry.rglob("*") if path.is_symlink() or path.is_file())
            size = sum(file.lstat().st_size for file in files)
            shutil.rmtree(entry)
        else:
            size = entry.lstat().st_size
            entry.unlink()
    return size


def delete_unused(folder: Path, pattern: str = "*") -> int:
    """Delete a folder's entries, except the drafts of live processes. Gives the bytes freed."""
    return sum(_delete(entry) for entry in list(folder.glob(pattern)) if not drafts.in_use(entry))


def delete_dead_drafts(folder: Path) -> int:
    """Delete what killed commands left among the user's files. Gives the bytes freed."""
    freed = 0
    with suppress(PermissionError):  # the folder is someone else's
        for draft in drafts.abandoned(folder, ours=False):
            freed += _delete(draft)
    return freed


def empty_caches() -> int:
    freed = 0
    for folder in map(cache_path, CACHES):
        freed += delete_unused(folder)
        with suppress(OSError):  # it is not there, is a link, or holds a live draft
            folder.rmdir()
    return freed
