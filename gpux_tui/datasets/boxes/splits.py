"""Choosing one split of a data set that has several, such as train, val and test."""

from collections.abc import Sequence
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.base.paths import PART_MARK
from gpux_tui.base.text import listing, shorten

_VALIDATION = "val"


def is_split(name: str) -> bool:
    return name.lower().startswith(("train", _VALIDATION, "test"))


def _starting_with(start: str, splits: Sequence[str]) -> list[str]:
    """Return the splits that a word may mean. "val" is also "valid" and "val2017"."""
    start = start.lower()
    if start in ("valid", "validation"):
        start = _VALIDATION
    return [split for split in splits if split.lower().startswith(start)]


def choose_split(path: Path, splits: Sequence[str], named: str | None) -> tuple[str, str]:
    """Return the named split, or else the one for validation or the only one, and any warning."""
    wanted = _VALIDATION if named is None else named
    found = [wanted] if wanted in splits else _starting_with(wanted, splits)
    if len(found) == 1:
        return found[0], ""
    if named is None and len(splits) == 1:
        if _starting_with("train", splits):
            return splits[0], f"{path.name} has only images for training, so those are used."
        return splits[0], ""
    if named is None or found:
        cause = f"{path.name} has several splits: {listing(splits, 12)}."
    else:
        cause = f'{path.name} has no split "{shorten(named)}". It has: {listing(splits, 12)}.'
    raise InputError(
        cause, f"Name one after it, like {path.name}{PART_MARK}{(found or splits)[-1]}"
    )
