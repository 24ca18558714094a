"""Keeping a cache of folders within its size, by deleting the least recently used.

A folder with a lease is never deleted. A process takes a lease by naming the folder in a draft,
whose lock ends with the process.
"""

import gc
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base import drafts
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.base.text import parse_size, shorten

_DEFAULT_SIZE = "20GB"


class _CachedFolder(NamedTuple):
    last_used_ns: int
    path: Path
    size_bytes: int


def max_cache_bytes(variable: str) -> int:
    """Return the size that an environment variable gives a cache, or else the default."""
    size = os.environ.get(variable) or _DEFAULT_SIZE
    try:
        return parse_size(size)
    except ValueError as error:
        raise GpuxError(f'{variable} cannot be "{shorten(size)}".', str(error)) from error


def lease(folder: Path, owner: object) -> None:
    """Mark a cached folder as used now, and keep it from eviction for as long as `owner` lives."""
    # A cache that cannot be written to can still be read, and nothing is evicted from it.
    with suppress(OSError), _locked_leases() as leases, ExitStack() as stack:
        draft = stack.enter_context(drafts.draft_folder(leases))
        (draft / folder.name).touch()
        release = stack.pop_all().close
        weakref.finalize(owner, release)
        os.utime(folder)


def evict(cache: Path, max_bytes: int) -> None:
    """Delete a cache's folders until it fits, or until all that remain are leased."""
    folders = _folders_by_age(cache)
    excess_bytes = sum(folder.size_bytes for folder in folders) - max_bytes
    if excess_bytes <= 0:
        return
    gc.collect()  # An owner that is garbage in a cycle still holds its lease.
    with suppress(OSError), _locked_leases() as leases:
        leased_names = _leased_names(leases)
        for folder in folders:
            if excess_bytes > 0 and folder.path.name not in leased_names:
                shutil.rmtree(folder.path, ignore_errors=True)
                excess_bytes -= folder.size_bytes


@contextmanager
def _locked_leases() -> Iterator[Path]:
    """Yield the folder of leases. No other process takes a lease or evicts during the block."""
    from filelock import FileLock

    leases = cache_path("leases")
    leases.mkdir(parents=True, exist_ok=True)
    with FileLock(leases / "lock"):
        yield leases


def _leased_names(leases: Path) -> set[str]:
    """Return the names of the folders that a live process has leased."""
    names: set[str] = set()
    for draft in leases.glob(f"{drafts.PREFIX}*"):
        if drafts.in_use(draft):
            names.update(marker.name for marker in draft.glob("*/*"))
    return names


def _folders_by_age(cache: Path) -> list[_CachedFolder]:
    """Return a cache's folders, apart from drafts, with the least recently used first."""
    folders = []
    for path in cache.glob("[!.]*"):
        with suppress(OSError):  # Another process may have deleted it.
            size_bytes = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
            folders.append(_CachedFolder(path.stat().st_mtime_ns, path, size_bytes))
    return sorted(folders)
