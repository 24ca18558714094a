"""Finding images by paths that were written for another folder, or on another machine."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH112, PTH113

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import listing, shorten

_PROBES = 50
_MAX_PARTS = 8


def with_slashes(written: str) -> str:
    return written.strip().replace("\\", "/")


def existing_file(folder: Path, name: str) -> Path | None:
    """Find a file whichever way its accents are encoded, since macOS differs from the others."""
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next(
        (folder / each for each in dict.fromkeys(forms) if os.path.isfile(folder / each)), None
    )


def subfolders(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):
        return []
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def _shorter_and_shorter(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the paths, and then ever less of their ends, until two images would become one."""
    yield names
    parts = [name.split("/") for name in names]
    for count in range(min(max(map(len, parts)) - 1, _MAX_PARTS), 0, -1):
        endings = ["/".join(each[-count:]).lstrip("/") for each in parts]
        if len(set(endings)) < len(set(names)):
            return
        yield endings


def _count_found(folder: Path, names: Sequence[str]) -> int:
    """Look for some of the names, or for all of them if only a few images may be there."""
    if not os.path.isdir(folder):
        return 0
    step = max(len(names) // _PROBES, 1)
    found = sum(existing_file(folder, name) is not None for name in names[::step])
    if found or step == 1:
        return found
    with os.scandir(folder) as entries:
        return int(not {entry.name for entry in entries}.isdisjoint(names))


def _best_folders(folders: Sequence[Path], names: Sequence[str]) -> list[Path]:
    counts = {folder: _count_found(folder, names) for folder in folders}
    most = max(counts.values(), default=0)
    return [folder for folder, count in counts.items() if most and count == most]


def locate(
    source: Path, written: Sequence[str], usual: Sequence[Path], others: Sequence[Path] = ()
) -> list[Path]:
    """Return the path of each image that `source` lists. Some of the files may be missing.

    The first of the `usual` folders that has the images wins. One of the `others` must be the
    only one that has them.
    """
    whole = [with_slashes(name) for name in written]
    for names in _shorter_and_shorter(whole):
        best = _best_folders(usual, names)[:1] or _best_folders(others, names)
        if len(best) == 1:
            return [existing_file(best[0], name) or best[0] / name for name in names]
        if best:
            raise InputError(
                f"The images of {source.name} could be in any of: {listing(list(map(str, best)))}.",
                "Move the file into the folder that has its images.",
            )
    raise InputError(
        f'The images of {source.name} were not found, such as "{shorten(whole[0], 80)}".',
        f"Put them in {source.parent}, or in a folder named images in it or beside it.",
    )
