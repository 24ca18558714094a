"""Paths as a config writes them."""

import os
from pathlib import Path


def path_in(folder: Path, written: str) -> Path:
    # Unlike Path.expanduser, this leaves an unknown ~name as it is.
    return folder / os.path.expanduser(written)  # noqa: PTH111


def path_from(folder: Path, path: Path) -> str:
    """How a config in `folder` names a file: relatively, unless that is far away."""
    try:
        relative = Path(os.path.relpath(path, folder))
    except ValueError:  # on another drive
        return path.as_posix()
    climbs = relative.parts.count("..")
    if climbs > 2 or (climbs and folder.resolve() != folder):
        return path.as_posix()
    return relative.as_posix() if climbs else f"./{relative.as_posix()}"
