"""Reading and saving a config's text, whose lines always end in a plain newline in memory."""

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
    """Save the text with the line endings and the byte order mark that the file had before."""
    old_content = path.read_bytes() if path.is_file() else b""
    is_mostly_crlf = old_content.count(b"\r\n") > old_content.count(b"\n") / 2
    if is_mostly_crlf:
        text = text.replace("\n", "\r\n")
    encoding = "utf-8-sig" if old_content.startswith(codecs.BOM_UTF8) else "utf-8"
    write_atomically(path, text.encode(encoding))
