"""A report as a plain value. Every string in it is text, and never markup."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal

from gpux_tui.base.text import UNKNOWN
from gpux_widgets.charts import Chart

Tone = Literal["good", "bad", "warning", "plain"]
_FIGURE = re.compile(rf"([-+−]?\d[\d.,e+-]*[kMGT%×]?( ?(µs|ms|s|[KMGT]?B|/s))?|{UNKNOWN})?")
_KEYWORD_FIELDS = ("kind", "tone")  # Their strings are read by code, and never shown.


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_aside: bool = False  # An aside, such as a note on the method, is shown more quietly.


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """Names, each with its value. A value may have several lines."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class CodeBlock:
    """Text to copy exactly, such as a target."""

    text: str


@dataclass(frozen=True)
class ShellCommand:
    """Its words are quoted last, so that a path in one can still be recognized and shortened."""

    words: Sequence[str]

    @property
    def text(self) -> str:
        return " ".join(_quoted(word) for word in self.words)


def _quoted(word: str) -> str:
    if word.startswith("~/"):  # A shell expands the ~ only outside quotes.
        return "~" + shlex.quote(word[1:])
    return shlex.quote(word)


@dataclass(frozen=True)
class ReportTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    tones: Mapping[int, Tone] = field(default_factory=dict)  # These are by the index of a row.
    # HTML folds away the rows after this many, and Markdown only counts them.
    max_shown: int | None = None

    @property
    def shown_rows(self) -> Sequence[Sequence[str]]:
        return self.rows[: self.max_shown]

    @property
    def other_rows(self) -> Sequence[Sequence[str]]:
        return self.rows[len(self.shown_rows) :]

    @property
    def figure_columns(self) -> list[bool]:
        """Say of each column whether it holds only figures, which are aligned at the right."""
        return [
            index > 0 and all(_FIGURE.fullmatch(row[index]) for row in self.rows)
            for index in range(len(self.headers))
        ]


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    text: str  # This is the value in words, such as "1.16× faster".
    style: int = 0  # It picks the colour, as the style of a chart's series does.
    interval: tuple[float, float] | None = None
    is_void: bool = False  # Such a bar is hollow, since its figure does not count.


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars from zero, whose values may be negative."""

    title: str
    bars: Sequence[Bar]
    format: Callable[[float], str] = "{:.3g}".format
    mark: float | None = None  # A line is drawn at this value, such as a baseline or a limit.
    note: str = ""


@dataclass(frozen=True)
class Plots:
    """Charts side by side. One that has nothing to draw is left out."""

    charts: Sequence[Chart | BarChart]
    html_only: Sequence[Chart | BarChart] = ()  # These matter less, and Markdown is kept short.


Block = Paragraph | Bullets | Facts | CodeBlock | ShellCommand | ReportTable | Plots


@dataclass(frozen=True)
class ReportSection:
    """A section with no blocks is left out."""

    title: str
    blocks: Sequence[Block]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    verdict: str
    tone: Tone
    sections: Sequence[ReportSection]
    highlights: Sequence[tuple[str, str]] = ()  # A few names with figures follow the verdict.
    # Unless private details are asked for, each of these texts is replaced by its value.
    private: Mapping[str, str] = field(default_factory=dict)
    folder: str | None = None  # The command ran here. By default it is the current folder.


def map_text(report: Report, change: Callable[[str], str], skips_code: bool = False) -> Report:
    """Return a report with every text that it shows changed, even those inside its charts."""

    def changed(value: Any) -> Any:
        if isinstance(value, str):
            return change(value)
        if isinstance(value, list | tuple):
            return tuple(changed(item) for item in value)
        if not is_dataclass(value) or isinstance(value, type):
            return value
        if skips_code and isinstance(value, CodeBlock | ShellCommand):
            return value
        names = [part.name for part in fields(value) if part.name not in _KEYWORD_FIELDS]
        return replace(value, **{name: changed(getattr(value, name)) for name in names})

    result: Report = changed(report)
    return result
