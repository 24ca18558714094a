"""Labels that mark parts of a text: a list of spans, or a tag for each word."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import plural, shorten
from gpux_tui.inputs.json_text import parse_json

OUTSIDE = "O"
_PREFIXED = re.compile(r"(?P<prefix>[BIESLU])-(?P<label>.+)", re.IGNORECASE)
# B begins an entity and I is inside it. E and L end one, and S and U are one of a single word.
_BEGINS = ("B", "S", "U")
_ENDS = ("E", "L", "S", "U")
_LABEL_KEYS = ("label", "entity_group", "type", "entity")
_MAX_OFFSET_DIGITS = 12
_SPAN_EXAMPLE = 'Write each like {"start": 0, "end": 5, "label": "PER"}.'


class Span(NamedTuple):
    """A labelled part of a text, from its start up to its end."""

    start: int
    end: int
    label: str


class SpanCells(NamedTuple):
    """A row's label as it is written, with the row's words if it lists them."""

    label: Any
    words: Any = None


class MarkedText(NamedTuple):
    text: str
    spans: list[Span]
    # If the labels are tags, this holds the start and the end of each word that has one.
    words: list[tuple[int, int]] | None = None


def split_tag(tag: str) -> tuple[str, str]:
    """Return the prefix and the label of a tag such as B-PER. A bare label counts as inside."""
    if prefixed := _PREFIXED.fullmatch(tag):
        return prefixed["prefix"].upper(), prefixed["label"]
    return "I", tag


def tagged_runs(tags: Sequence[str], heeds_ends: bool = True) -> list[Span]:
    """Group the tags of some words into entities, whose starts and ends count words."""
    runs: list[Span] = []
    open_label = None
    for index, tag in enumerate(tags):
        prefix, label = split_tag(tag)
        if label == open_label and prefix not in _BEGINS:
            runs[-1] = runs[-1]._replace(end=index + 1)
        else:
            runs.append(Span(index, index + 1, label))
        open_label = None if heeds_ends and prefix in _ENDS else label
    return [run for run in runs if run.label != OUTSIDE]


def trimmed(span: Span, text: str) -> Span:
    """Return the span without the white space at its ends. It may then be empty."""
    part = text[span.start : span.end]
    start = span.end - len(part.lstrip())
    return Span(start, start + len(part.strip()), span.label)


def cuts_a_word(span: Span, text: str) -> bool:
    """Return whether a span starts or ends between two letters of a script that has spaces."""
    for edge in (span.start, span.end):
        around = text[max(edge - 1, 0) : edge + 1]
        if len(around) == 2 and all(letter.lower() != letter.upper() for letter in around):
            return True
    return False


def as_list(cell: Any) -> list[Any]:
    """Read a list from JSONL, or from a cell that has JSON or values with spaces between."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, np.ndarray):
        return list(cell.tolist())
    if not isinstance(cell, str):
        raise InputError(f'"{shorten(str(cell))}" is not a list.')
    if not re.match(r"""\s*\[\s*(["'{\[\]\d])""", cell):
        return cell.split()
    try:
        return list(parse_json(cell))
    except InputError as error:
        cause = f'"{shorten(cell)}" is not a list in JSON.'
        raise InputError(cause, "Save the file as JSONL.") from error


def _word_offsets(text: str, words: Sequence[str]) -> list[tuple[int, int]]:
    offsets = []
    end = 0
    for word in words:
        start = text.find(word, end)
        if start < 0 or text[end:start].strip():
            cause = f'The word "{shorten(word)}" is not next in the text.'
            raise InputError(cause, "Correct the words, or leave out the text.")
        end = start + len(word)
        offsets.append((start, end))
    return offsets


def _from_tags(text: str, words: Sequence[str], tags: Sequence[str]) -> MarkedText:
    if len(tags) != len(words):
        cause = f"It has {plural(len(words), 'word')} and {plural(len(tags), 'tag')}."
        raise InputError(cause, "Give one tag for each word.")
    offsets = _word_offsets(text, [word.strip() for word in words])
    spans = [
        Span(offsets[run.start][0], offsets[run.end - 1][1], run.label) for run in tagged_runs(tags)
    ]
    return MarkedText(text, spans, offsets)


def _as_offset(value: Any) -> int | None:
    """pandas writes a whole number as 3.0, and some tools as "3"."""
    written = str(value).removesuffix(".0")
    return int(written) if written.isdecimal() and len(written) < _MAX_OFFSET_DIGITS else None


def _read_span(text: str, written: Any) -> Span:
    """Read an object like those that `predict` writes, or a list of a start, an end and a label."""
    start = end = label = quoted = None
    if isinstance(written, dict):
        start = written.get("start")
        end = written.get("end")
        label = next((written[key] for key in _LABEL_KEYS if key in written), None)
        quoted = written.get("text")
    elif isinstance(written, list) and len(written) == len(Span._fields):
        start, end, label = written
    start = _as_offset(start)
    end = _as_offset(end)
    if start is None or end is None or not isinstance(label, str | int):
        raise InputError(f"Cannot read the span {shorten(str(written))}.", _SPAN_EXAMPLE)
    remedy = "Count characters from 0, and end a span after its last one."
    if not 0 <= start < end <= len(text):
        size = plural(len(text), "character")
        raise InputError(f"The span from {start} to {end} is not in its text of {size}.", remedy)
    if isinstance(quoted, str) and quoted.strip() != text[start:end].strip():
        found = shorten(text[start:end])
        cause = f'The span from {start} to {end} is "{found}", and not "{shorten(quoted)}".'
        raise InputError(cause, remedy)
    return trimmed(Span(start, end, str(label)), text)


def read_marks(text: str, cells: SpanCells, known_tag: Callable[[str], str]) -> MarkedText:
    """Read one row's label. `known_tag` gives the model's own spelling of a tag or a label."""
    values = as_list(cells.label)
    if values and all(isinstance(value, str | int) for value in values):
        words = text.split() if cells.words is None else as_list(cells.words)
        tags = [known_tag(str(value)) for value in values]
        return _from_tags(text, [str(word) for word in words], tags)
    spans = set()
    for value in values:
        span = _read_span(text, value)
        _, label = split_tag(known_tag(span.label))
        if label != OUTSIDE:
            spans.add(span._replace(label=label))
    return MarkedText(text, sorted(spans))
