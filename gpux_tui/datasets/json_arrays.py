"""A .json file that is an array of rows, read an item at a time."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size
from gpux_tui.datasets.lines import FileLine, FileVersion, open_text
from gpux_tui.datasets.tables import JsonLines, Table, open_json

_CHUNK_CHARACTERS = 2**16
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_LONGEST_TOKEN = len("-Infinity")
# This decoder only finds where an item ends. The item is then parsed as a line of JSONL is.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)
_EXAMPLE = 'Write it like [{"text": "…"}, {"text": "…"}].'


class _JsonText:
    """A position in a file of JSON, of which only the text around it is in memory."""

    def __init__(self, file: io.TextIOWrapper, name: str) -> None:
        self._file = file
        self._name = name
        self._text = ""
        self._position = 0
        self._earlier_lines = 0
        self._earlier_characters = 0

    @property
    def characters_read(self) -> int:
        return self._earlier_characters + self._position

    def _read_more(self) -> bool:
        """Drop what has been used, and at least double the rest. Return False at the end."""
        rest = self._text[self._position :]
        if len(rest) > limits.ROW_BYTES:
            raise self.error(f"an item is over the limit of {format_size(limits.ROW_BYTES)}")
        more = self._file.read(max(len(rest), _CHUNK_CHARACTERS))
        if not more:
            return False
        self._earlier_lines += self._text.count("\n", 0, self._position)
        self._earlier_characters += self._position
        self._text = rest + more
        self._position = 0
        return True

    def error(self, problem: str, position: int | None = None) -> InputError:
        end = self._position if position is None else position
        line = self._earlier_lines + self._text.count("\n", 0, end) + 1
        return InputError(f"{self._name}, line {line}: {problem}.", _EXAMPLE)

    def peek(self) -> str:
        """Move past white space, and return the next character, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def take(self, sign: str) -> bool:
        if self.peek() != sign:
            return False
        self._position += 1
        return True

    def value(self) -> str:
        """Move past the next value, and return its text."""
        self.peek()
        while True:
            # What comes near the end of the text may go on in the part that is not yet read.
            sure_end = len(self._text) - _LONGEST_TOKEN
            try:
                _, end = _DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise self.error(f"it nests deeper than the limit of {limits.JSON_DEPTH}") from None
            except json.JSONDecodeError as error:
                may_be_cut = error.pos >= sure_end or error.msg.startswith("Unterminated")
                if may_be_cut and self._read_more():
                    continue
                problem = error.msg.removesuffix(" starting at")
                raise self.error(f"it is not valid JSON ({problem})", error.pos) from None
            if end < sure_end or not self._read_more():
                value = self._text[self._position : end]
                self._position = end
                return value


@contextmanager
def _opened(path: Path, version: FileVersion) -> Iterator[_JsonText]:
    with open_text(path, version) as file:
        yield _JsonText(file, path.name)


class _JsonArray(JsonLines):
    remedy = _EXAMPLE

    def place(self, line: int) -> str:
        return f"{self.path.name}, item {line}"

    def texts(self) -> Iterator[FileLine]:
        with _opened(self.path, self.version) as text:
            text.take("[")
            number = 0
            while not text.take("]"):
                if not text.peek():
                    raise text.error("it ends before its array is closed")
                if number and not text.take(","):
                    raise text.error(f"a comma or a ] must follow item {number}")
                number += 1
                item = text.value()
                yield FileLine(number, item, text.characters_read / self.version.size)
            if text.peek():
                raise text.error("there is more after the end of its array")


def lists_objects(path: Path, version: FileVersion) -> bool:
    """Return whether a file starts as an array of objects, which one input's tensor cannot."""
    with _opened(path, version) as text:
        return text.take("[") and text.take("{")


def open_json_file(path: Path, version: FileVersion) -> Table:
    with _opened(path, version) as text:
        if text.peek() == "[":
            return open_json(_JsonArray(path, version, header=[]))
        if not text.peek():
            return Table(path, version, header=[])
        # The `datasets` library writes JSONL under this suffix too.
        is_one_line = "\n" not in text.value()
        if is_one_line and text.peek():
            return open_json(JsonLines(path, version, header=[]))
    raise InputError(
        f"{path.name} holds one JSON value, and data is an array with an object for each row.",
        f'{_EXAMPLE} In pandas, that is orient="records". If it is one input, give it as one.',
    )
