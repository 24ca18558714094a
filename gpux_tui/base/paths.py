"""Paths as a config writes them."""

import os
from pathlib import Path

PART_MARK = "#"
_MAX_PARENT_STEPS = 2


def path_in(folder: Path, written: str) -> Path:
    """Return the path that a config in `folder` means by this text."""
    # Unlike Path.expanduser, this leaves an unknown ~name as it is.
    return folder / os.path.expanduser(written)  # noqa: PTH111


def path_from(folder: Path, path: Path) -> str:
    """Return how a config in `folder` should name a file: relatively, unless it is far away."""
    try:
        relative = Path(os.path.relpath(path, folder))
    except ValueError:  # The file is on another drive.
        return path.as_posix()
    parent_steps = relative.parts.count("..")
    if parent_steps == 0:
        return f"./{relative.as_posix()}"
    # Behind a symlink, ".." would lead to the parent of the link's target.
    if parent_steps > _MAX_PARENT_STEPS or folder.resolve() != folder:
        return path.as_posix()
    return relative.as_posix()


def exists(path: Path) -> bool:
    """Return whether a path exists. Unlike `Path.exists`, this takes even a long sentence."""
    return os.path.exists(path)  # noqa: PTH110


def split_part(path: Path) -> tuple[Path, str | None]:
    """Return the file or folder of a name such as book.xlsx#Test, and the sheet or split in it."""
    text = str(path)
    if PART_MARK in text and not exists(path):
        whole, _, part = text.rpartition(PART_MARK)
        if whole and exists(Path(whole)):
            return Path(whole), Path(part).as_posix()
    return path, None


def without_part(path: Path) -> Path:
    return split_part(path)[0]
