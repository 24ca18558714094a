"""Distributions on one axis, each in a band of its own, drawn to an eighth of a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.text import Text

from gpux_widgets.charts.axes import Axis
from gpux_widgets.charts.overlay import overlay
from gpux_widgets.palette import colour_of, mark_of

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MIN_BINS = 10
_MIN_NAME_WIDTH = 12  # A name is left out rather than cut shorter than this.
_GUTTER_WIDTH = 2


@dataclass(frozen=True)
class BandNote:
    """A named value, such as the median, to mark under a band."""

    name: str
    value_text: str
    position: float


@dataclass(frozen=True)
class Band:
    name: str
    style: int
    positions: np.ndarray  # The position of each count on the axis, in ascending order.
    counts: np.ndarray
    notes: Sequence[BandNote] = ()


def bin_columns(columns: np.ndarray, counts: np.ndarray, width: int) -> int:
    """Return a bin's width in columns, by the Freedman-Diaconis rule.

    Fewer samples get wider bins, however close together they are.
    """
    total = counts.sum()
    quartiles = np.searchsorted(counts.cumsum(), [total / 4, 3 * total / 4])
    lower, upper = columns[quartiles]
    freedman_diaconis = 2 * (upper - lower) / total ** (1 / 3)
    for_few_samples = width / (6 * total**0.5)
    max_bin_width = max(width // _MIN_BINS, 1)
    return int(np.clip(round(max(freedman_diaconis, for_few_samples)), 1, max_bin_width))


def _bars(band: Band, axis: Axis, width: int, rows: int, is_integer: bool) -> list[str]:
    exact_columns = (band.positions - axis.low) / (axis.high - axis.low) * (width - 1)
    bin_width = 1 if is_integer else bin_columns(exact_columns, band.counts, width)
    columns = np.rint(exact_columns).astype(int).clip(0, width - 1)
    bin_count = math.ceil(width / bin_width)
    bin_totals = np.bincount(columns // bin_width, weights=band.counts, minlength=bin_count)
    heights = bin_totals.repeat(bin_width)[:width]
    eighths = np.ceil(heights / heights.max() * 8 * rows).astype(int)
    lines = []
    for row in reversed(range(rows)):
        levels = (eighths - 8 * row).clip(0, 8)
        lines.append("".join(_EIGHTHS[level] for level in levels))
    return lines


def _fit_note(
    note: BandNote, column: int, width: int, taken: set[int], prefers_left: bool
) -> tuple[int, str] | None:
    """Find a free start and a text for a note beside its mark. The value goes if room is short."""
    for text in (f" {note.name} {note.value_text} ", note.name):
        left = column - len(text)
        right = column + 1
        starts = (left, right) if prefers_left else (right, left)
        for start in starts:
            end = start + len(text)
            if start >= 0 and end <= width and taken.isdisjoint(range(start, end)):
                return start, text
    return None


def _baseline(band: Band, axis: Axis, width: int) -> Text:
    """Draw the line under a band. Each note is marked at its position, or at the nearest edge."""
    columns = []
    marks = {}
    for note in band.notes:
        exact_column = axis.column(note.position, width)
        column = min(max(exact_column, 0), width - 1)
        columns.append(column)
        marks[column] = "┴" if exact_column < width else "→"

    line = Text("─" * width, "dim")
    colour = colour_of(band.style)
    taken = set(marks)
    for index, note in enumerate(band.notes):
        if fitted := _fit_note(note, columns[index], width, taken, prefers_left=index == 0):
            start, text = fitted
            line = overlay(line, start, Text(text, f"not dim {colour}"))
            taken.update(range(start, start + len(text)))
    for column, mark in marks.items():
        line = overlay(line, column, Text(mark, f"not dim bold {colour}"))
    return line


def _with_name(top_row: Text, name: str) -> Text:
    """Put the name beside the bars: on the right if it fits, else where there is more room."""
    width = len(top_row)
    left_room = width - len(top_row.plain.lstrip()) - 1
    right_room = width - len(top_row.plain.rstrip()) - 1
    goes_right = right_room >= len(name) or right_room >= left_room
    room = right_room if goes_right else left_room
    if room < min(len(name), _MIN_NAME_WIDTH):
        return top_row
    label = Text(name, "bold")
    label.truncate(room, overflow="ellipsis")
    start = width - len(label) if goes_right else 0
    return overlay(top_row, start, label)


def _band_lines(band: Band, axis: Axis, width: int, height: int, is_integer: bool) -> list[Text]:
    has_baseline = bool(band.notes) and height > 1
    bar_rows = height - 1 if has_baseline else height
    bars = _bars(band, axis, width, bar_rows, is_integer)
    lines = [Text(row, colour_of(band.style)) for row in bars]
    if band.name and band.name.isascii():
        lines[0] = _with_name(lines[0], band.name)
    if has_baseline:
        lines.append(_baseline(band, axis, width))
    return lines


def _tick_line(axis: Axis, width: int) -> Text:
    """Draw the labels of the ticks, except any that would touch the one before it."""
    line = ""
    for position, label in zip(axis.positions, axis.labels, strict=True):
        centred = axis.column(position, width) - len(label) // 2
        start = min(max(centred, 0), width - len(label))
        min_start = len(line) + 1 if line else 0
        if start >= min_start:
            line = line.ljust(start) + label
    return Text(line)


def draw_bands(
    bands: Sequence[Band], axis: Axis, width: int, height: int, is_integer: bool = False
) -> list[Text]:
    """Draw exactly `height` lines. If any band has a name, each has its mark at the left."""
    gutter = " " * _GUTTER_WIDTH if any(band.name for band in bands) else ""
    band_width = width - len(gutter)
    rows = height - 1  # The last line is for the ticks.
    bands = bands[:rows]
    lines: list[Text] = []
    for band in bands:
        top, *others = _band_lines(band, axis, band_width, rows // len(bands), is_integer)
        mark = mark_of(band.style).append(" ") if gutter else Text()
        lines.append(Text.assemble(mark, top))
        lines += [Text.assemble(gutter, line) for line in others]
    lines.append(Text.assemble(gutter, _tick_line(axis, band_width)))
    padding = [Text()] * (height - len(lines))
    return padding + lines
