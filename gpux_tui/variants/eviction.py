"""The bound on the cache of variants. The least recently used go first, and none that is in use.

A process leases a variant by naming it in a draft folder, whose lock ends with the process.
"""

import gc
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpux_tui.base import drafts
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import cache_path
from gpux_tui.base.text import parse_size, shorten

SIZE_VARIABLE = "GPUX_VARIANT_CACHE_SIZE"
_DEFAULT_SIZE = "20GB"


def max_cache_bytes() -> int:
    written = os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE
    try:
        return parse_size(written)
    except ValueError as error:
        raise GpuxError(f'{SIZE_VARIABLE} cannot be "{shorten(written)}".', str(error)) from error


@contextmanager
def _locked_leases() -> Iterator[Path]:
    """The folder of leases. No other process takes a lease or evicts during the block."""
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
        weakref.finalize(owner, stack.pop_all().close)
        os.utime(variant)


def _size(variant: Path) -> int:
    return sum(file.stat().st_size for file in variant.iterdir())


def evict(max_bytes: int) -> None:
    """Delete variants until the cache fits, or until all that remain are in use."""
    found = []
    for variant in cache_path("variants").glob("[!.]*"):
        with suppress(OSError):  # another process may have deleted it
            found.append((variant.stat().st_mtime_ns, variant, _size(variant)))
    excess = sum(size for _, _, size in found) - max_bytes
    if excess <= 0:
        return
    gc.collect()  # an owner that is garbage in a cycle still holds its lease
    with _locked_leases() as leases:
        live = filter(drafts.in_use, leases.glob(f"{drafts.PREFIX}*"))
        in_use = {mark.name for draft in live for mark in draft.glob("*/*")}
        for _, variant, size in sorted(found):
            if excess > 0 and variant.name not in in_use:
                shutil.rmtree(variant, ignore_errors=True)
                excess -= size
