"""Distributions on one axis, each in a band of its own, drawn to an eighth of a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.text import Text

from gpux_widgets.axes import Axis
from gpux_widgets.palette import colour_of, mark_of, overlay

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_FEWEST_BINS = 10
_SHORTEST_NAME = 12


@dataclass(frozen=True)
class Band:
    name: str
    style: int
    places: np.ndarray  # on the axis, in order
    counts: np.ndarray
    notes: Sequence[tuple[str, str, float]] = ()  # a name, its value in words, and its place


def bin_columns(columns: np.ndarray, counts: np.ndarray, width: int) -> int:
    """The width of a bin, by the rule of Freedman and Diaconis. Fewer samples get wider bins."""
    total = counts.sum()
    first, third = columns[np.searchsorted(counts.cumsum(), [total / 4, 3 * total / 4])]
    wanted = max(2 * (third - first) / total ** (1 / 3), width / (6 * total**0.5))
    return int(np.clip(round(wanted), 1, max(width // _FEWEST_BINS, 1)))


def _bars(band: Band, axis: Axis, width: int, rows: int, is_whole: bool) -> list[str]:
    exact = (band.places - axis.low) / (axis.high - axis.low) * (width - 1)
    size = 1 if is_whole else bin_columns(exact, band.counts, width)
    columns = np.rint(exact).astype(int).clip(0, width - 1)
    heights = np.bincount(columns // size, band.counts, -(-width // size)).repeat(size)[:width]
    eighths = np.ceil(heights / heights.max() * 8 * rows).astype(int)
    return [
        "".join(_EIGHTHS[level] for level in (eighths - 8 * row).clip(0, 8))
        for row in reversed(range(rows))
    ]


def _baseline(band: Band, axis: Axis, width: int) -> Text:
    """Each note is marked at its place, or at the edge if that is beyond it."""
    line, colour = Text("─" * width, "dim"), colour_of(band.style)
    notes = [(name, value, axis.column(place, width)) for name, value, place in band.notes]
    marks = {min(max(column, 0), width - 1): "┴" if column < width else "→" for *_, column in notes}
    taken = set(marks)
    for number, (name, value, column) in enumerate(notes):
        column = min(max(column, 0), width - 1)
        for text in (f" {name} {value} ", name):
            starts = (column - len(text), column + 1)
            spans = (range(start, start + len(text)) for start in starts[:: -1 if number else 1])
            free = (s for s in spans if s.start >= 0 and s.stop <= width and taken.isdisjoint(s))
            if span := next(free, None):
                line = overlay(line, span.start, Text(text, f"not dim {colour}"))
                taken.update(span)
                break
    for column, mark in marks.items():
        line = overlay(line, column, Text(mark, f"not dim bold {colour}"))
    return line


def _named(top: Text, name: str) -> Text:
    """The name goes beside the bars: on the right if it fits, else where there is more room."""
    left, right = (len(top) - len(rest) - 1 for rest in (top.plain.lstrip(), top.plain.rstrip()))
    room = right if len(name) <= right else max(left, right)
    if room < min(len(name), _SHORTEST_NAME):
        return top
    label = Text(name, "bold")
    label.truncate(room, overflow="ellipsis")
    return overlay(top, len(top) - len(label) if room == right else 0, label)


def _band_lines(band: Band, axis: Axis, width: int, height: int, is_whole: bool) -> list[Text]:
    has_baseline = bool(band.notes) and height > 1
    bars = _bars(band, axis, width, height - has_baseline, is_whole)
    lines = [Text(row, colour_of(band.style)) for row in bars]
    if band.name and band.name.isascii():
        lines[0] = _named(lines[0], band.name)
    return lines + [_baseline(band, axis, width)] * has_baseline


def _tick_line(axis: Axis, width: int) -> Text:
    line = ""
    for place, label in zip(axis.places, axis.labels, strict=True):
        start = min(max(axis.column(place, width) - len(label) // 2, 0), width - len(label))
        if start >= len(line) + bool(line):
            line = line.ljust(start) + label
    return Text(line)


def draw_bands(
    bands: Sequence[Band], axis: Axis, width: int, height: int, is_whole: bool = False
) -> list[Text]:
    """Exactly `height` lines. Named bands have their mark at the left."""
    gutter, bands = 2 * any(band.name for band in bands), bands[: height - 1]
    lines: list[Text] = []
    for band in bands:
        drawn = _band_lines(band, axis, width - gutter, (height - 1) // len(bands), is_whole)
        mark = mark_of(band.style).append(" ") if gutter else Text()
        leads = [mark, *[Text(" " * gutter)] * (len(drawn) - 1)]
        lines += map(Text.assemble, leads, drawn)
    lines.append(Text.assemble(" " * gutter, _tick_line(axis, width - gutter)))
    return [*[Text()] * (height - len(lines)), *lines]
