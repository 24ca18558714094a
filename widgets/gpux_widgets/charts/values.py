"""Charts as plain values. `plotting` draws them to text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpux_widgets.charts.axes import Format

Notes = Sequence[tuple[str, float]]  # Named values to mark under a histogram.
BINS = 1500  # A column holds many bins, or regrouping them into columns would leave a comb.


def _three_digits(value: float) -> str:
    return f"{value:.3g}"


@dataclass(frozen=True)
class Series:
    name: str
    style: int
    x: Sequence[float]
    y: Sequence[float]
    notes: Notes = ()
    is_line: bool = False  # In a chart of points, this series is a line without marks.


@dataclass(frozen=True)
class Label:
    """A point with a short name beside its mark."""

    text: str
    style: int
    x: float
    y: float
    is_selected: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    kind: Literal["line", "points", "bars", "labelled"] = "line"
    format_x: Format = _three_digits
    format_y: Format = _three_digits
    x_log: bool = False
    y_log: bool = False
    whole_x: bool = False
    bytes_y: bool = False
    note: str = ""
    # These are for a "labelled" chart, whose series are lines without marks.
    labels: Sequence[Label] = ()  # Later labels go on top.
    x_limit: float | None = None


def _largest_shown(samples: np.ndarray, notes: Notes, log: bool) -> float:
    """Return how far the axis must reach to show all but far outliers, and the notes near them."""
    lower_quartile, median, upper_quartile = np.percentile(samples, [25, 50, 75])
    fence = max(upper_quartile + 4 * (upper_quartile - lower_quartile), 1.25 * median)
    largest: float = samples[samples <= fence].max()
    for _, value in notes:
        if log or value < 2 * median:
            largest = max(largest, value)
    return largest


def histogram(
    title: str,
    groups: Sequence[tuple[str, int, np.ndarray]],
    format_x: Format = _three_digits,
    log: bool = False,
    notes: Mapping[int, Notes] | None = None,
) -> Chart:
    """Make a chart of distributions on one axis. Far outliers are counted but not drawn.

    Each group is a name, a style and its samples. `notes` has each group's notes under its style.
    """
    notes = notes or {}
    drawable = []
    for name, style, samples in groups:
        positive = samples[np.isfinite(samples) & (samples > 0)]
        if positive.size:
            drawable.append((name, style, positive))
    if not drawable:
        return Chart(title, [], "bars")

    low = min(samples.min() for _, _, samples in drawable)
    high = max(_largest_shown(samples, notes.get(style, ()), log) for _, style, samples in drawable)
    spaced = np.geomspace if log else np.linspace
    edges = spaced(low * 0.98, high * 1.02, BINS + 1)
    centres = ((edges[:-1] + edges[1:]) / 2).tolist()

    series = []
    outlier_count = 0
    for name, style, samples in drawable:
        counts, _ = np.histogram(samples, edges)
        series.append(Series(name, style, centres, counts.tolist(), notes.get(style, ())))
        outlier_count += int(np.count_nonzero(samples > edges[-1]))

    remarks = []
    if log:
        remarks.append("log scale")
    if outlier_count:
        remarks.append(f"{outlier_count:,} above {format_x(high)}")
    return Chart(title, series, "bars", format_x, x_log=log, note=", ".join(remarks))
