"""The text of a config, its YAML tree, and the diagnostics that the checks attach to it."""

import bisect
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.text import format_size, listing, nearest
from gpux_tui.config.diagnostics import Diagnostic, Fix, KeyPath, Severity
from gpux_tui.config.yaml_tree import YamlEntry, YamlNode, plain_data, read_yaml

# Comparing names is slow, so only the first mistakes get a suggestion.
MAX_SUGGESTIONS = 100
_MAX_COMPARISONS = 10_000
_MAX_CHOICES_SHOWN = 14


class Document:
    def __init__(self, text: str) -> None:
        self.text = text
        self.root: YamlNode | None = None  # This stays None if the text is not YAML.
        self.diagnostics: list[Diagnostic] = []
        self._content_end = len(text.rstrip("\r\n"))
        self._line_starts = [0]
        self._counts: Counter[Severity] = Counter()
        self._comparisons = 0
        if len(text) > limits.CONFIG_BYTES:
            cause = f"The file is over the limit of {format_size(limits.CONFIG_BYTES)}."
            self._add("error", "limit", 0, 0, cause, "Check that it is a gpux.yml.")
            return
        self._line_starts += [newline.end() for newline in re.finditer("\n", text)]
        self.root, problems = read_yaml(text, self._line_of)
        for code, start, end, cause, remedy, fix in problems:
            self._add("error", code, start, end, cause, remedy, fix)

    def data(self) -> Any:
        return plain_data(self.root) if self.root else None

    def find(self, path: KeyPath) -> tuple[YamlNode | None, YamlNode]:
        """Return the key and the value at `path`, or at as much of it as is written."""
        key = None
        value = self.root or YamlNode(0, 0)
        for step in path:
            if isinstance(step, int):
                if not value.items or step >= len(value.items):
                    break
                key = None
                value = value.items[step]
            elif entry := _entry_named(value, step):
                key = entry.key
                value = entry.value
            else:
                break
        return key, value

    @property
    def has_errors(self) -> bool:
        return self._counts["error"] > 0

    def is_full(self, severity: Severity) -> bool:
        """Return whether further diagnostics of this severity would be dropped."""
        return self._counts[severity] >= limits.DIAGNOSTICS

    def report(
        self,
        severity: Severity,
        code: str,
        path: KeyPath,
        cause: str,
        remedy: str,
        fix: Fix | None = None,
        *,
        at_key: bool = False,
    ) -> None:
        """Add a diagnostic at the value at `path`, or at the nearest thing that is written."""
        if self.is_full(severity):
            return
        key, value = self.find(path)
        is_block = value.text is None and not value.is_flow
        is_empty = value.start == value.end
        if key and (at_key or is_block or is_empty):
            self._add(severity, code, key.start, key.end, cause, remedy, fix)
        else:
            # A block has many lines, so only its first character is marked.
            end = value.start + 1 if is_block else value.end
            self._add(severity, code, value.start, end, cause, remedy, fix)

    def report_unknown(
        self,
        severity: Severity,
        code: str,
        path: KeyPath,
        cause: str,
        word: str,
        known: Sequence[str],
        *,
        at_key: bool = False,
        fallback_fix: Fix | None = None,
    ) -> None:
        """Report a word that is not among the known ones, and suggest the nearest of those."""
        if self.is_full(severity):
            return
        fix = fallback_fix
        if suggestion := self._suggest(word, known):
            remedy = f'Did you mean "{suggestion}"?'
            fix = Fix(f'Change to "{suggestion}"', suggestion)
        elif known:
            remedy = f"Choose from: {listing(known, _MAX_CHOICES_SHOWN)}."
        else:
            remedy = "There is nothing to choose from."
        self.report(severity, code, path, cause, remedy, fix, at_key=at_key)

    def _suggest(self, word: str, known: Collection[str]) -> str | None:
        if len(self.diagnostics) >= MAX_SUGGESTIONS or self._comparisons >= _MAX_COMPARISONS:
            return None
        self._comparisons += len(known)
        return nearest(word, known)

    def _line_of(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def _add(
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
        start = min(start, self._content_end)
        end = max(start, min(end, len(self.text)))
        line = self._line_of(start)
        column = start - self._line_starts[line - 1] + 1
        self.diagnostics.append(
            Diagnostic(severity, code, cause, remedy, line, column, start, end, fix)
        )


def _entry_named(node: YamlNode, name: str) -> YamlEntry | None:
    """Return an entry of a map, or of a list of maps that each have `name:`."""
    if node.entries is not None:
        return node.entries.get(name)
    return node.items_by_name.get(name)
