"""A .json file that is an array of rows, or an object of arrays, read an item at a time."""

import io
import itertools
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
_PARSER = json.JSONDecoder(strict=False)
_MAX_FIRST_KEYS = 32
_EXAMPLE = 'Write it like [{"text": "…"}, {"text": "…"}].'


class _JsonText:
    """A position in a file of JSON, of which only the text around it is in memory."""

    def __init__(self, file: io.TextIOWrapper, name: str, remedy: str) -> None:
        self._remedy = remedy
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
        return InputError(f"{self._name}, line {line}: {problem}.", self._remedy)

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
        return self._decode(_DECODER)[1]

    def parsed(self) -> Any:
        """Move past the next value, and return it."""
        return self._decode(_PARSER)[0]

    def members(self, opening: str, closing: str) -> Iterator[int]:
        """Stop before each member of an array or an object, which the caller then reads."""
        self.take(opening)
        number = 0
        while not self.take(closing):
            if not self.peek():
                raise self.error(
                    f"it ends before its {'array' if opening == '[' else 'object'} is closed"
                )
            if number and not self.take(","):
                raise self.error(f"a comma or a {closing} must follow item {number}")
            number += 1
            yield number

    def keys(self) -> Iterator[str]:
        """Stop before each value of an object, which the caller then reads or skips."""
        for _ in self.members("{", "}"):
            key = self.parsed()
            if not (isinstance(key, str) and self.take(":")):
                raise self.error("it is not valid JSON (expecting a key and a colon)")
            yield key

    def skip(self) -> None:
        """Move past the next value. If it is an array, it may be of any length."""
        if self.peek() != "[":
            self.value()
            return
        for _ in self.members("[", "]"):
            self.value()

    def _decode(self, decoder: json.JSONDecoder) -> tuple[Any, str]:
        self.peek()
        while True:
            # What comes near the end of the text may go on in the part that is not yet read.
            sure_end = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = decoder.raw_decode(self._text, self._position)
            except RecursionError:
                raise self.error(f"it nests deeper than the limit of {limits.JSON_DEPTH}") from None
            except json.JSONDecodeError as error:
                may_be_cut = error.pos >= sure_end or error.msg.startswith("Unterminated")
                if may_be_cut and self._read_more():
                    continue
                problem = error.msg.removesuffix(" starting at")
                raise self.error(f"it is not valid JSON ({problem})", error.pos) from None
            except ValueError:
                raise self.error("a number has too many digits") from None
            if end < sure_end or not self._read_more():
                text = self._text[self._position : end]
                self._position = end
                return value, text


@contextmanager
def _opened(path: Path, version: FileVersion, remedy: str = _EXAMPLE) -> Iterator[_JsonText]:
    with open_text(path, version) as file:
        yield _JsonText(file, path.name, remedy)


class _JsonArray(JsonLines):
    remedy = _EXAMPLE

    def place(self, line: int) -> str:
        return f"{self.path.name}, item {line}"

    def texts(self) -> Iterator[FileLine]:
        with _opened(self.path, self.version) as text:
            for number in text.members("[", "]"):
                item = text.value()
                yield FileLine(number, item, text.characters_read / self.version.size)
            if text.peek():
                raise text.error("there is more after the end of its array")


def lists_objects(path: Path, version: FileVersion) -> bool:
    """Return whether a file starts as an array of objects, which one input's tensor cannot."""
    with _opened(path, version) as text:
        return text.take("[") and text.take("{")


def first_keys_of_item(path: Path, version: FileVersion) -> set[str]:
    """Return the keys of an array's first item, if the file is an array of objects."""
    with _opened(path, version) as text:
        if text.take("[") and text.peek() == "{":
            return set(text.parsed())
    return set()


def has_array_of_objects(path: Path, version: FileVersion, keys: Collection[str]) -> bool:
    """Return whether a file is an object that lists objects under one of these keys."""
    with _opened(path, version) as text:
        if text.peek() != "{":
            return False
        for key in itertools.islice(text.keys(), _MAX_FIRST_KEYS):
            if key in keys and text.take("["):
                return text.peek() in ("{", "]")
            text.skip()
    return False


def listed_members(
    path: Path, version: FileVersion, keys: Collection[str], remedy: str
) -> Iterator[tuple[str, int, Any]]:
    """Yield the key, the number and the value of each item in some arrays of a file's object."""
    with _opened(path, version, remedy) as text:
        for key in text.keys():  # noqa: SIM118 (it is no dict)
            if key not in keys or text.peek() != "[":
                text.skip()
                continue
            for number in text.members("[", "]"):
                yield key, number, text.parsed()
        if text.peek():
            raise text.error("there is more after the end of its object")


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
