"""Reading YAML, within limits, into a tree that remembers where each part stands in the text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from gpux_tui.base import limits
from gpux_tui.base.text import shorten
from gpux_tui.config.diagnostics import Fix

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"
_NO_BREAK_SPACE = "\xa0"
# A long text counts as many values, or aliases to it could expand without bound.
_CHARACTERS_PER_VALUE = 100
_MAX_INDENT_PROBLEMS = 50
_TOO_DEEP = f"The file nests more than {limits.CONFIG_DEPTH} levels deep."
_FORBIDDEN_CHARACTER = re.compile(
    "[^\t\n\r\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]"
)
# These two patterns match what comes with text that was pasted from a web page or a chat.
_PASTED = re.compile(r"(?P<fence>^```.*)|(?<=:)\xa0", re.MULTILINE)
_BAD_INDENT = re.compile(r"^ *([\t\xa0][ \t\xa0]*)(?=[^\s#])", re.MULTILINE)


@dataclass
class YamlNode:
    """A scalar, which has `text`, a list, which has `items`, or a map, which has `entries`."""

    start: int
    end: int
    text: str | None = None
    items: list[YamlNode] | None = None
    entries: dict[str, YamlEntry] | None = None
    is_plain: bool = False  # A plain scalar has no quotes.
    is_flow: bool = False  # A list or a map in flow style stands between brackets.
    is_alias: bool = False
    size: int = 1  # This counts the values in it, with aliases expanded.
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.text in _NULLS

    @cached_property
    def items_by_name(self) -> dict[str | None, YamlEntry]:
        """This presents a list of maps with `name:` as a map. The first of each name counts."""
        named: dict[str | None, YamlEntry] = {}
        for item in self.items or ():
            if item.entries and "name" in item.entries:
                name = item.entries["name"].value
                named.setdefault(name.text, YamlEntry(name, item))
        return named


@dataclass(frozen=True)
class YamlEntry:
    key: YamlNode
    value: YamlNode
    is_merged: bool = False  # A merged entry comes from another map, through `<<`.


class YamlProblem(NamedTuple):
    code: str
    start: int
    end: int
    cause: str
    remedy: str
    fix: Fix | None = None


class _FatalProblem(Exception):
    """The text has a problem after which reading cannot go on."""

    def __init__(self, problem: YamlProblem) -> None:
        self.problem = problem


def plain_data(node: YamlNode, keeps_null_words: bool = False) -> Any:
    """Return a node as maps, lists, text and None. Among labels, even `null` stays a word."""
    if node.entries is not None:
        data = {}
        for key, entry in node.entries.items():
            holds_labels = key == "labels" and not entry.value.is_null
            data[key] = plain_data(entry.value, holds_labels)
        return data
    if node.items is not None:
        return [plain_data(item, keeps_null_words) for item in node.items]
    if node.is_null and not keeps_null_words:
        return None
    return node.text


def read_yaml(
    text: str, line_of: Callable[[int], int]
) -> tuple[YamlNode | None, list[YamlProblem]]:
    """Return the root of the tree, or None if the text is not YAML, and the problems in the text.

    `line_of` gives the number of the line that an offset is on.
    """
    builder = _TreeBuilder(text, line_of)
    try:
        return builder.build(), builder.problems
    except _FatalProblem as error:
        return None, [*builder.problems, error.problem]
    except yaml.MarkedYAMLError as error:
        return None, builder.problems + _explain_syntax_error(text, error)


def _explain_syntax_error(text: str, error: yaml.MarkedYAMLError) -> list[YamlProblem]:
    """Return the likely reasons for an error, since the parser's own words seldom help."""
    start = error.problem_mark.index if error.problem_mark else 0
    if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and has its own limit.
        return [YamlProblem("limit", start, start + 1, _TOO_DEEP, "Make it simpler.")]
    if indents := list(_BAD_INDENT.finditer(text)):
        return [_indent_problem(match) for match in indents[:_MAX_INDENT_PROBLEMS]]
    if pasted := _PASTED.search(text):
        what = "a Markdown fence" if pasted["fence"] else "a no-break space after a colon"
        cause = f"This is {what}."
        fix = Fix("Change to a space", " ")
        return [YamlProblem("syntax", pasted.start(), pasted.end(), cause, "Remove it.", fix)]
    context = error.context or ""
    if error.context_mark and re.search("quoted|flow|simple key", context):
        start = error.context_mark.index  # This is where the unclosed quote or bracket opens.
    cause = f"This is not valid YAML: {error.problem} {context}".strip() + "."
    remedy = 'Check the indentation, brackets and quotes; quote a value that has ": " in it.'
    return [YamlProblem("syntax", start, start + 1, cause, remedy)]


def _indent_problem(match: re.Match[str]) -> YamlProblem:
    indent = match[1]
    what = "a tab" if "\t" in indent else "a no-break space"
    cause = f"The line is indented with {what}."
    fix = Fix("Indent with spaces", indent.replace("\t", "  ").replace(_NO_BREAK_SPACE, " "))
    return YamlProblem("tab", match.start(1), match.end(1), cause, "Indent with spaces.", fix)


def _syntax_error(start: int, end: int, cause: str, remedy: str) -> _FatalProblem:
    return _FatalProblem(YamlProblem("syntax", start, end, cause, remedy))


class _TreeBuilder:
    """This builds the nodes from the parser's events, and counts them as it goes."""

    def __init__(self, text: str, line_of: Callable[[int], int]) -> None:
        self.problems: list[YamlProblem] = []
        self._text = text
        self._line_of = line_of
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._anchors: dict[str, YamlNode] = {}
        self._value_count = 0

    def build(self) -> YamlNode:
        if forbidden := _FORBIDDEN_CHARACTER.search(self._text):
            cause = f"The character {forbidden.group()!a} is not allowed in YAML."
            raise _syntax_error(forbidden.start(), forbidden.end(), cause, "Delete it.")
        root = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            node = self._read_node(event, depth=0)
            if root is None:
                root = node
            elif not node.is_null:
                cause = "The file contains a second YAML document."
                raise _syntax_error(node.start, node.start + 1, cause, "Remove the ---.")
        return root or YamlNode(len(self._text), len(self._text), text="", is_plain=True)

    def _read_node(self, event: Any, depth: int) -> YamlNode:
        start = event.start_mark.index
        end = event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"The anchor &{event.anchor} is not fully defined before this alias."
                raise _syntax_error(start, end, cause, "Define it above, or quote the value.")
            node = replace(self._anchors[event.anchor], start=start, end=end, is_alias=True)
            self._count_against_limits(node, depth)
            return node
        node = YamlNode(start, end, size=1 + (end - start) // _CHARACTERS_PER_VALUE)
        self._count_against_limits(node, depth)
        if isinstance(event, yaml.ScalarEvent):
            node.text = event.value
            node.is_plain = not event.style
            node.end = start + len(self._text[start:end].rstrip())
        else:
            self._read_children(node, event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count_against_limits(self, node: YamlNode, depth: int) -> None:
        self._value_count += node.size
        if depth + node.depth > limits.CONFIG_DEPTH:
            cause = _TOO_DEEP
        elif self._value_count > limits.CONFIG_VALUES:
            cause = f"The file expands to more than {limits.CONFIG_VALUES:,} values."
        else:
            return
        raise _FatalProblem(YamlProblem("limit", node.start, node.end, cause, "Make it simpler."))

    def _read_children(self, node: YamlNode, opening: Any, depth: int) -> None:
        children = []
        event: Any = next(self._events)
        while not isinstance(event, yaml.CollectionEndEvent):
            children.append(self._read_node(event, depth + 1))
            event = next(self._events)
        closing: Any = event
        node.is_flow = bool(opening.flow_style)
        node.end = closing.end_mark.index if node.is_flow else children[-1].end
        node.size += sum(child.size for child in children)
        node.depth = 1 + max((child.depth for child in children), default=0)
        if isinstance(opening, yaml.SequenceStartEvent):
            node.items = children
        else:
            node.entries = self._pair_up(children)

    def _pair_up(self, children: list[YamlNode]) -> dict[str, YamlEntry]:
        """Return the entries of a map, whose children are keys and values by turns."""
        written: dict[str, YamlEntry] = {}
        merged: dict[str, YamlEntry] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.text is None:
                cause = "A key must be a word, not a list or a map."
                raise _syntax_error(key.start, key.end, cause, "Put it in quotes.")
            if key.text == _MERGE_KEY and key.is_plain:
                _merge_into(merged, value)
            elif indent := self._no_break_indent(key):
                self.problems.append(_indent_problem(indent))
            else:
                if key.text in written:
                    self._report_duplicate(key, written[key.text].key)
                written[key.text] = YamlEntry(key, value)
        return merged | written

    def _report_duplicate(self, key: YamlNode, earlier: YamlNode) -> None:
        line = self._line_of(earlier.start)
        cause = f'"{shorten(str(key.text))}" is set twice, first on line {line}.'
        self.problems.append(YamlProblem("duplicate-key", key.start, key.end, cause, "Keep one."))

    def _no_break_indent(self, key: YamlNode) -> re.Match[str] | None:
        """Match an indent of no-break spaces, which YAML takes for a part of the key."""
        if not self._text.startswith(_NO_BREAK_SPACE, key.start):
            return None
        line_start = self._text.rfind("\n", 0, key.start) + 1
        return _BAD_INDENT.match(self._text, line_start)


def _merge_into(merged: dict[str, YamlEntry], value: YamlNode) -> None:
    """Add the entries that the value of a `<<` brings. It is a map, or a list of maps."""
    for source in value.items or [value]:
        for name, entry in (source.entries or {}).items():
            merged.setdefault(name, replace(entry, is_merged=True))
