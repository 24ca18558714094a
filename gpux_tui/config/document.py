"""YAML as a tree that remembers where each part stands, read within limits."""

from __future__ import annotations

import bisect
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import yaml

from gpux_tui.base import limits
from gpux_tui.base.text import format_size, listing, nearest, shorten
from gpux_tui.config.diagnostics import Diagnostic, Fix, KeyPath, Severity

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE = "<<"
_MOST_SUGGESTIONS = 100
_MOST_COMPARISONS = 10_000
_TOO_DEEP = f"The file nests more than {limits.CONFIG_DEPTH} levels deep."
_UNREADABLE = re.compile(
    "[^\t\n\r\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]"
)
_PASTED = re.compile(r"(?P<fence>^```.*)|(?<=:)\xa0", re.MULTILINE)
_ODD_INDENT = re.compile(r"^ *([\t\xa0][ \t\xa0]*)(?=[^\s#])", re.MULTILINE)


@dataclass
class YamlNode:
    start: int
    end: int
    text: str | None = None  # of a scalar
    plain: bool = False  # a scalar without quotes
    items: list[YamlNode] | None = None
    entries: dict[str, YamlEntry] | None = None
    flow: bool = False
    alias: bool = False
    size: int = 1  # values in it, with aliases expanded
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in _NULLS

    @cached_property
    def by_name(self) -> dict[str | None, tuple[YamlNode, YamlNode]]:
        """In a list of maps with `name:`, the first name and map of each name."""
        return {
            entry.value.text: (entry.value, item)
            for item in reversed(self.items or ())
            if (entry := (item.entries or {}).get("name"))
        }


@dataclass(frozen=True)
class YamlEntry:
    key: YamlNode
    value: YamlNode
    merged: bool = False


class _Unreadable(Exception):
    """The arguments of the one diagnostic that ends the reading."""


@dataclass
class Document:
    text: str
    root: YamlNode | None = None  # None when the text is not YAML
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._last = len(self.text.rstrip("\r\n"))
        self._counts: Counter[Severity] = Counter()
        self._comparisons = 0
        if len(self.text) > limits.CONFIG_BYTES:
            self._line_starts = [0]
            cause = f"The file is over the limit of {format_size(limits.CONFIG_BYTES)}."
            self.mark("error", "limit", 0, 0, cause, "Check that it is a gpux.yml.")
            return
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        self._anchors: dict[str, YamlNode] = {}
        self._values = 0
        try:
            self.root = self._read()
        except _Unreadable as error:
            self.mark("error", *error.args)
        except yaml.MarkedYAMLError as error:
            self._mark_syntax(error)

    @property
    def has_errors(self) -> bool:
        return self._counts["error"] > 0

    def is_full(self, severity: Severity) -> bool:
        return self._counts[severity] >= limits.DIAGNOSTICS

    def mark(
        self,
        severity: Severity,
        code: str,
        start: int,
        end: int,
        cause: str,
        remedy: str,
        fix: Fix | None = None,
    ) -> None:
        if self.is_full(severity):
            return
        self._counts[severity] += 1
        start = min(start, self._last)
        line = bisect.bisect_right(self._line_starts, start)
        column = start - self._line_starts[line - 1] + 1
        end = max(start, min(end, len(self.text)))
        self.diagnostics.append(
            Diagnostic(severity, code, cause, remedy, line, column, start, end, fix)
        )

    def report(
        self,
        severity: Severity,
        code: str,
        path: KeyPath,
        cause: str,
        remedy: str,
        fix: Fix | None = None,
        at_key: bool = False,
    ) -> None:
        """Mark the value at `path`, or the nearest thing to it that is written."""
        if self.is_full(severity):
            return
        key, value = self.find(path)
        is_block = value.text is None and not value.flow
        place = key if key and (at_key or is_block or value.start == value.end) else value
        end = place.start + 1 if place is value and is_block else place.end
        self.mark(severity, code, place.start, end, cause, remedy, fix)

    def report_unknown(
        self,
        severity: Severity,
        code: str,
        path: KeyPath,
        cause: str,
        word: str,
        known: Sequence[str],
        at_key: bool = False,
        otherwise: Fix | None = None,
    ) -> None:
        if self.is_full(severity):
            return
        near = self.nearest(word, known)
        fix = Fix(f'Change to "{near}"', near) if near else otherwise
        remedy = f'Did you mean "{near}"?' if near else _choices(known)
        self.report(severity, code, path, cause, remedy, fix, at_key)

    def nearest(self, word: str, known: Collection[str]) -> str | None:
        """The name that was likely meant. Comparing is slow, so only the first mistakes get one."""
        if len(self.diagnostics) >= _MOST_SUGGESTIONS or self._comparisons >= _MOST_COMPARISONS:
            return None
        self._comparisons += len(known)
        return nearest(word, known)

    def find(self, path: KeyPath) -> tuple[YamlNode | None, YamlNode]:
        """The key and value at `path`, or at as much of it as is written."""
        key, value = None, self.root or YamlNode(0, 0)
        for step in path:
            if value.entries and step in value.entries:
                key, value = value.entries[str(step)].key, value.entries[str(step)].value
            elif value.items and isinstance(step, int) and step < len(value.items):
                key, value = None, value.items[step]
            elif step in value.by_name:
                key, value = value.by_name[str(step)]
            else:
                break
        return key, value

    def data(self) -> Any:
        return plain_data(self.root) if self.root else None

    def _mark_syntax(self, error: yaml.MarkedYAMLError) -> None:
        if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and has its own limit
            start = error.problem_mark.index if error.problem_mark else 0
            self.mark("error", "limit", start, start + 1, _TOO_DEEP, "Make it simpler.")
            return
        if odd := list(_ODD_INDENT.finditer(self.text)):
            for found in odd[:50]:
                self._mark_indent(found)
            return
        if pasted := _PASTED.search(self.text):
            what = "a Markdown fence" if pasted["fence"] else "a no-break space after a colon"
            fix = Fix("Change to a space", " ")
            self.mark("error", "syntax", *pasted.span(), f"This is {what}.", "Remove it.", fix)
            return
        unclosed = error.context_mark and re.search("quoted|flow|simple key", error.context or "")
        mark = error.context_mark if unclosed else error.problem_mark
        start = mark.index if mark else 0
        cause = f"This is not valid YAML: {error.problem} {error.context or ''}".strip() + "."
        remedy = 'Check the indentation, brackets and quotes; quote a value that has ": " in it.'
        self.mark("error", "syntax", start, start + 1, cause, remedy)

    def _mark_indent(self, found: re.Match[str]) -> None:
        what = "a tab" if "\t" in found[1] else "a no-break space"
        fix = Fix("Indent with spaces", found[1].replace("\t", "  ").replace("\xa0", " "))
        cause = f"The line is indented with {what}."
        self.mark("error", "tab", *found.span(1), cause, "Indent with spaces.", fix)

    def _read(self) -> YamlNode:
        if found := _UNREADABLE.search(self.text):
            cause = f"The character {found.group()!a} is not allowed in YAML."
            raise _Unreadable("syntax", *found.span(), cause, "Delete it.")
        events = yaml.parse(self.text, Loader=yaml.CSafeLoader)
        root = None
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                item = self._item(event, events, 0)
                if root and not item.is_null:
                    cause = "The file contains a second YAML document."
                    raise _Unreadable(
                        "syntax", item.start, item.start + 1, cause, "Remove the ---."
                    )
                root = root or item
        return root or YamlNode(len(self.text), len(self.text), "", plain=True)

    def _item(self, event: Any, events: Iterator[Any], depth: int) -> YamlNode:
        start, end = _span(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"The anchor &{event.anchor} is not fully defined before this alias."
                raise _Unreadable(
                    "syntax", start, end, cause, "Define it above, or quote the value."
                )
            item = replace(self._anchors[event.anchor], start=start, end=end, alias=True)
            self._count(item, depth)
            return item
        # A long text counts as many values, or aliases to it could expand without bound.
        item = YamlNode(start, end, size=1 + (end - start) // 100)
        self._count(item, depth)
        if isinstance(event, yaml.ScalarEvent):
            item.text, item.plain = event.value, not event.style
            item.end = start + len(self.text[start:end].rstrip())
        else:
            self._fill(item, event, events, depth)
        if event.anchor:
            self._anchors[event.anchor] = item
        return item

    def _count(self, item: YamlNode, depth: int) -> None:
        self._values += item.size
        if depth + item.depth > limits.CONFIG_DEPTH:
            cause = _TOO_DEEP
        elif self._values > limits.CONFIG_VALUES:
            cause = f"The file expands to more than {limits.CONFIG_VALUES:,} values."
        else:
            return
        raise _Unreadable("limit", item.start, item.end, cause, "Make it simpler.")

    def _fill(self, item: YamlNode, opening: Any, events: Iterator[Any], depth: int) -> None:
        children = []
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            children.append(self._item(event, events, depth + 1))
        item.flow = bool(opening.flow_style)
        item.end = _span(event)[1] if item.flow else children[-1].end
        item.size += sum(child.size for child in children)
        item.depth = 1 + max((child.depth for child in children), default=0)
        if isinstance(opening, yaml.SequenceStartEvent):
            item.items = children
        else:
            item.entries = self._entries(children)

    def _entries(self, children: list[YamlNode]) -> dict[str, YamlEntry]:
        own: dict[str, YamlEntry] = {}
        merged: dict[str, YamlEntry] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.text is None:
                cause = "A key must be a word, not a list or a map."
                raise _Unreadable("syntax", key.start, key.end, cause, "Put it in quotes.")
            if key.text == _MERGE and key.plain:
                for source in value.items or [value]:
                    for name, entry in (source.entries or {}).items():
                        merged.setdefault(name, replace(entry, merged=True))
                continue
            if odd := self._no_break_indent(key):
                self._mark_indent(odd)
                continue
            if key.text in own:
                first = bisect.bisect_right(self._line_starts, own[key.text].key.start)
                cause = f'"{shorten(key.text)}" is set twice, first on line {first}.'
                self.mark("error", "duplicate-key", key.start, key.end, cause, "Keep one.")
            own[key.text] = YamlEntry(key, value)
        return merged | own

    def _no_break_indent(self, key: YamlNode) -> re.Match[str] | None:
        """YAML takes the no-break spaces of text pasted from a web page for part of the key."""
        if not self.text.startswith("\xa0", key.start):
            return None
        return _ODD_INDENT.match(self.text, self.text.rfind("\n", 0, key.start) + 1)


def _span(event: Any) -> tuple[int, int]:
    return event.start_mark.index, event.end_mark.index


def _choices(known: Sequence[str]) -> str:
    return f"Choose from: {listing(known, 14)}." if known else "There is nothing to choose from."


def plain_data(item: YamlNode, words: bool = False) -> Any:
    """Maps, lists, text and None. Labels are `words`, so even `null` stays one."""
    if item.entries is not None:
        return {
            k: plain_data(e.value, k == "labels" and not e.value.is_null)
            for k, e in item.entries.items()
        }
    if item.items is not None:
        return [plain_data(inner, words) for inner in item.items]
    return None if item.is_null and not words else item.text
