"""The Serve pane's live charts, from readings of the server's /metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpux_tui.base.text import format_count, format_ms, format_size
from gpux_widgets.charts import Chart, Series

Reading = dict[str, Any]


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _over_time(
    readings: Sequence[Reading],
    title: str,
    format_y: Callable[[Any], str],
    names_by_key: Mapping[str, str],
) -> Chart:
    """Plot a line for each key of the readings. A line with an empty name is not in the legend."""
    seconds = range(1 - len(readings), 1)  # The latest reading is at 0.
    series = []
    latest = []
    for style, (key, name) in enumerate(names_by_key.items()):
        values = [reading[key] for reading in readings]
        series.append(Series(name, style, seconds, [_or_nan(value) for value in values]))
        if values:
            latest.append(format_y(values[-1]))
    return Chart(
        title,
        series,
        kind="line",
        format_x=lambda second: f"{second:.0f} s",
        format_y=format_y,
        whole_x=True,
        bytes_y=format_y is format_size,
        note=" / ".join(latest),
    )


def _batch_sizes(readings: Sequence[Reading]) -> Chart:
    counts_by_size = readings[-1]["batch_sizes"] if readings else {}
    sizes = [int(size) for size in counts_by_size]
    series = Series("", 0, sizes, list(counts_by_size.values()))
    return Chart("Batch sizes", [series], kind="bars", format_x=format_count, whole_x=True)


def live_charts(readings: Sequence[Reading]) -> list[Chart]:
    """Return four charts. A server with a cache of conversations shows tokens and that cache."""
    percentiles = {"p50_ms": "p50", "p99_ms": "p99"}
    latency = _over_time(readings, "Latency, p50 / p99", format_ms, percentiles)
    queue = _over_time(readings, "Queue depth", format_count, {"queue_depth": ""})
    if readings and readings[-1]["cache_bytes"] is not None:
        tokens = _over_time(readings, "Tokens a second", format_count, {"tokens_per_s": ""})
        cache = _over_time(readings, "Cache memory", format_size, {"cache_bytes": ""})
        return [tokens, latency, queue, cache]
    requests = _over_time(readings, "Requests a second", format_count, {"requests_per_s": ""})
    return [requests, latency, queue, _batch_sizes(readings)]
