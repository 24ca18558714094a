"""What a client is told has no path of the server's machine in it. The log keeps the paths."""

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
    folders = [home, cache_path(), data_path(), Path(gpux_tui.__file__).parents[1]]
    return [*folders, Path(sys.prefix), Path(sys.base_prefix), Path(tempfile.tempdir or "/tmp")]


def _pattern(folder: Path) -> str:
    return _SEPARATOR.join(map(re.escape, re.split(_SEPARATOR, str(folder))))


class Redactor:
    """Makes each path relative to the nearest of the folders that the server uses.

    It looks only for those folders, since routes and the names of nodes look like paths too.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        files = list(files)
        folders = {*_machine_folders(), *(file.absolute().parent for file in files)}
        folders |= {folder.resolve() for folder in folders}
        folders |= {file.resolve().parent for file in files}
        below_root = [each for each in folders if each.is_absolute() and each.parent != each]
        longest_first = sorted(below_root, key=lambda folder: -len(str(folder)))
        choices = "|".join(map(_pattern, longest_first))
        self._folder = re.compile(rf"(?<![\w.-])(?:{choices})(?:({_SEPARATOR})|(?![\w-]))")

    def text(self, text: str) -> str:
        return self._folder.sub(lambda found: "" if found[1] else ".", text)

    def values(self, value: Any) -> Any:
        """Redact every text and path in what is about to be written as JSON."""
        if isinstance(value, str | Path):
            return self.text(str(value))
        if isinstance(value, dict):
            return {key: self.values(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.values(item) for item in value]
        return value
