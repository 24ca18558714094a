"""Keeping the cache of variants within its size, by deleting the least recently used.

A variant with a lease is never deleted. A process leases a variant by naming it in a draft folder,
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

SIZE_VARIABLE = "GPUX_VARIANT_CACHE_SIZE"
_DEFAULT_SIZE = "20GB"


def max_cache_bytes() -> int:
    size = os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE
    try:
        return parse_size(size)
    except ValueError as error:
        raise GpuxError(f'{SIZE_VARIABLE} cannot be "{shorten(size)}".', str(error)) from error


@contextmanager
def _locked_leases() -> Iterator[Path]:
    """Yield the folder of leases. No other process takes a lease or evicts during the block."""
    from filelock import FileLock

    folder = cache_path("leases")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        yield folder


def lease(variant: Path, owner: object) -> None:
    """Keep a variant's folder from eviction for as long as `owner` lives."""
    # A cache that cannot be written to can still be read, and nothing is evicted from it.
    with suppress(OSError), _locked_leases() as leases, ExitStack() as stack:
        draft = stack.enter_context(drafts.draft_folder(leases))
        (draft / variant.name).touch()
        release = stack.pop_all().close
        weakref.finalize(owner, release)
        os.utime(variant)  # This marks it as recently used.


class _CachedVariant(NamedTuple):
    last_used_ns: int
    folder: Path
    size_bytes: int


def _cached_variants() -> list[_CachedVariant]:
    """Return the variants in the cache, the least recently used first."""
    variants = []
    for folder in cache_path("variants").glob("[!.]*"):
        with suppress(OSError):  # Another process may have deleted it.
            size_bytes = sum(file.stat().st_size for file in folder.iterdir())
            variants.append(_CachedVariant(folder.stat().st_mtime_ns, folder, size_bytes))
    return sorted(variants)


def _leased_names(leases: Path) -> set[str]:
    """Return the folder names of the variants that a living process has leased."""
    names: set[str] = set()
    for draft in leases.glob(f"{drafts.PREFIX}*"):
        if drafts.in_use(draft):
            names.update(marker.name for marker in draft.glob("*/*"))
    return names


def evict(max_bytes: int) -> None:
    """Delete variants until the cache fits, or until all that remain are in use."""
    variants = _cached_variants()
    excess_bytes = sum(variant.size_bytes for variant in variants) - max_bytes
    if excess_bytes <= 0:
        return
    gc.collect()  # An owner that is garbage in a cycle still holds its lease.
    with _locked_leases() as leases:
        leased = _leased_names(leases)
        for variant in variants:
            if excess_bytes > 0 and variant.folder.name not in leased:
                shutil.rmtree(variant.folder, ignore_errors=True)
                excess_bytes -= variant.size_bytes
