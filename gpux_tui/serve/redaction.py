"""Removing the server's own paths from what clients are told. The log keeps the paths."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gpux_tui
from gpux_tui.base.home import cache_path, data_path

_SEPARATOR = r"[/\\]+"  # Python's and ONNX Runtime's messages may double a backslash.


def _machine_folders() -> list[Path]:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises if there is none)
    return [
        home,
        cache_path(),
        data_path(),
        Path(gpux_tui.__file__).parents[1],
        Path(sys.prefix),
        Path(sys.base_prefix),
        Path(tempfile.tempdir or "/tmp"),
    ]


def _folders_to_hide(files: Iterable[Path]) -> list[Path]:
    """Return the machine's folders and those of the files, with and without their symlinks."""
    folders = set(_machine_folders())
    for file in files:
        folders.add(file.absolute().parent)
        folders.add(file.resolve().parent)
    folders |= {folder.resolve() for folder in folders}
    # A root is left out, since every route would match it.
    return [folder for folder in folders if folder.is_absolute() and folder.parent != folder]


def _folder_pattern(folder: Path) -> str:
    parts = re.split(_SEPARATOR, str(folder))
    return _SEPARATOR.join(re.escape(part) for part in parts)


def _replacement(match: re.Match[str]) -> str:
    """Drop a folder that starts a longer path, and write a folder that stands alone as a dot."""
    return "" if match["separator"] else "."


class Redactor:
    """Makes each path relative to the nearest of the folders that the server uses.

    It looks only for those folders, since routes and the names of nodes look like paths too.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        folders = _folders_to_hide(files)
        # The longest comes first, so that a folder matches before its parent does.
        folders.sort(key=lambda folder: len(str(folder)), reverse=True)
        any_folder = "|".join(_folder_pattern(folder) for folder in folders)
        start_of_path = r"(?<![\w.-])"
        end_of_name = rf"(?:(?P<separator>{_SEPARATOR})|(?![\w-]))"
        self._pattern = re.compile(f"{start_of_path}(?:{any_folder}){end_of_name}")

    def text(self, text: str) -> str:
        return self._pattern.sub(_replacement, text)

    def values(self, value: Any) -> Any:
        """Redact every text and path in what is about to be written as JSON."""
        if isinstance(value, str | Path):
            return self.text(str(value))
        if isinstance(value, dict):
            return {key: self.values(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.values(item) for item in value]
        return value
