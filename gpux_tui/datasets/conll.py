"""CoNLL's columns: one word on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size, plural
from gpux_tui.datasets.cells import fold
from gpux_tui.datasets.lines import FileLine, FileVersion, read_lines
from gpux_tui.datasets.tables import BOM, Table, TableRecord, text_record

CONLL_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_TAG = re.compile(r"O|[BIESLU]-.+", re.IGNORECASE)
_DOCUMENT_START = "-DOCSTART-"
_TEXT_HEADINGS = ("text", "sentence")  # A table of whole texts and their tags has one of these.
_WORD_HEADINGS = ("word", "words", "token", "tokens", "form", "id")


def _fields(text: str) -> list[str]:
    """Split a line at its tabs if it has any, since a word may then contain a space."""
    stripped = text.removeprefix(BOM).strip(" \t\r\n")
    separator = "\t" if "\t" in stripped else " "
    fields = [field.strip(" ") for field in stripped.split(separator)]
    return [field for field in fields if field]


def _word_lines(head: Sequence[str]) -> list[list[str]]:
    """Return the fields of the lines that have the commonest width, without any comments."""
    lines = [_fields(text) for text in head if not text.startswith("#")]
    lines = [fields for fields in lines if fields and fields[0] != _DOCUMENT_START]
    if not lines:
        return []
    [(width, _)] = Counter(map(len, lines)).most_common(1)
    return [fields for fields in lines if len(fields) == width]


def _tag_columns(lines: Sequence[list[str]]) -> list[int]:
    """Return the columns after the first in which most fields look like tags."""
    columns = []
    for column in range(1, len(lines[0])):
        tag_count = sum(1 for fields in lines if _TAG.fullmatch(fields[column]))
        if 2 * tag_count > len(lines):
            columns.append(column)
    return columns


def _ends_in_bare_tags(head: Sequence[str], lines: Sequence[list[str]]) -> bool:
    """Return whether sentences end their lines in tags such as 0 and 3, or O and PER."""
    has_sentences = any(not text.strip() for text in head[:-1])
    tags = [fields[-1] for fields in lines if len(fields) > 1]
    if not (has_sentences and tags):
        return False
    return "O" in tags or all(tag.isdecimal() for tag in tags)


def looks_like_conll(head: Sequence[str]) -> bool:
    lines = _word_lines(head)
    filled_count = sum(1 for text in head if text.strip() and not text.startswith("#"))
    if 2 * len(lines) <= filled_count:
        return False
    first_fields = _fields(head[0])
    is_heading = not (head[0].startswith("#") or any(map(_TAG.fullmatch, first_fields)))
    if is_heading and any(fold(field) in _TEXT_HEADINGS for field in first_fields):
        return False
    return bool(_tag_columns(lines)) or _ends_in_bare_tags(head, lines)


def _are_numbered(lines: Sequence[list[str]]) -> bool:
    """Return whether each line starts with the number of its word, as in CoNLL-U."""
    numbered_count = sum(1 for fields in lines if fields[0].isdecimal())
    # The one line that may lack a number is a heading.
    return len(lines[0]) > 2 and numbered_count >= max(len(lines) - 1, 1)


@dataclass(frozen=True)
class _Conll(Table):
    """Each record is a sentence, with its text, its words, and their tags if there are any."""

    width: int = 1
    word_column: int = 0
    tag_column: int | None = None

    def _has_tag(self, fields: list[str]) -> bool:
        if self.tag_column is None or len(fields) != self.width:
            return False
        tag = fields[self.tag_column]
        return tag.isdecimal() or bool(_TAG.fullmatch(tag))

    def _is_comment(self, fields: list[str]) -> bool:
        """The word "#" and hashtags also start with that sign, and their lines have a tag."""
        if not fields[0].startswith("#") or self._has_tag(fields):
            return False
        return self.width > 1 or len(fields) > 1

    def _is_heading(self, line: FileLine, fields: list[str]) -> bool:
        if line.number > 1 or self.width == 1 or self._has_tag(fields):
            return False
        return fold(fields[0]) in _WORD_HEADINGS

    def _sentences(self) -> Iterator[list[tuple[FileLine, list[str]]]]:
        sentence: list[tuple[FileLine, list[str]]] = []
        characters = 0
        for line in read_lines(self.path, self.version):
            fields = _fields(line.text)
            if not fields or fields[0] == _DOCUMENT_START:
                if sentence:
                    yield sentence
                sentence = []
                characters = 0
                continue
            if not sentence and (self._is_comment(fields) or self._is_heading(line, fields)):
                continue
            sentence.append((line, fields))
            characters += len(line.text)
            if characters > limits.SENTENCE_BYTES:
                limit = format_size(limits.SENTENCE_BYTES)
                raise InputError(
                    f"{self.path.name}, line {sentence[0][0].number}: the sentence is over the "
                    f"limit of {limit}.",
                    "Put an empty line after each sentence.",
                )
        if sentence:
            yield sentence

    def _record(self, sentence: list[tuple[FileLine, list[str]]]) -> TableRecord:
        first_line = sentence[0][0]
        done = sentence[-1][0].done
        for line, fields in sentence:
            if len(fields) != self.width:
                problem = (
                    f"Line {line.number} has {plural(len(fields), 'column')}, and most lines have "
                    f"{self.width}. Write one word on each line, with its tag."
                )
                return TableRecord(first_line.number, {}, problem, done)
        words = [fields[self.word_column] for _, fields in sentence]
        record = text_record(first_line._replace(done=done), {"text": " ".join(words)})
        record.cells["tokens"] = words
        if self.tag_column is not None:
            record.cells[self.header[-1]] = [fields[self.tag_column] for _, fields in sentence]
        return record

    def records(self) -> Iterator[TableRecord]:
        return map(self._record, self._sentences())


def open_conll(path: Path, version: FileVersion, head: Sequence[str], label_column: str) -> Table:
    """`label_column` may be the number of the column that has the tags, counted from 1."""
    lines = _word_lines(head)
    if not lines:
        return Table(path, version, header=[])
    width = len(lines[0])
    word_column = 1 if _are_numbered(lines) else 0
    header = ["text", "tokens"]
    tag_columns = _tag_columns(lines) or [width - 1]
    tag_column: int | None
    if label_column in map(str, range(1, width + 1)):
        tag_column = int(label_column) - 1
        header.append(label_column)
    elif width == 1:
        tag_column = None
    else:
        # CoNLL-2003 has chunks before its entities. Numbered files have nested entities after them.
        tag_column = tag_columns[0] if word_column else tag_columns[-1]
        header.append("tags")
    return _Conll(path, version, header, None, width, word_column, tag_column)
