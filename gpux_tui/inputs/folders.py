"""The input files in a folder."""

from collections.abc import Iterator
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.inputs.filenames import INPUT_SUFFIXES
from gpux_tui.inputs.kinds import is_image


def files_in(folder: Path) -> list[Path]:
    """Return the input files in a folder and below it, of which there must be at least one."""
    files = list(inputs_in(folder))
    if not files:
        raise InputError(
            f"There are no inputs in {folder}.",
            "Put JSON, .npy, .npz, .txt or image files there, one for each run.",
        )
    return files


def visible_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not is_hidden and path.is_file():
            yield path


def inputs_in(folder: Path) -> Iterator[Path]:
    for path in visible_files(folder):
        if path.suffix.lower() in INPUT_SUFFIXES or is_image(path):
            yield path
