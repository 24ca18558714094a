"""A config's text on disk. In memory lines end in a newline; a save restores the file's own."""

import codecs
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import read_bounded, write_atomically


def read_text(path: Path) -> str:
    try:
        text = read_bounded(path, limits.CONFIG_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GpuxError(f"{path.name} is not UTF-8 (line {line}).", "Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def save_text(path: Path, text: str) -> None:
    old = path.read_bytes() if path.is_file() else b""
    if 2 * old.count(b"\r\n") > old.count(b"\n"):
        text = text.replace("\n", "\r\n")
    write_atomically(path, text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"))
