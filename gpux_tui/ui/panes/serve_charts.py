"""The Serve pane's live charts, from readings of the server's /metrics."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gpux_tui.base.text import format_count, format_ms, format_size
from gpux_widgets.charts import Chart, Series

Reading = dict[str, Any]


def _over_time(
    readings: Sequence[Reading], title: str, show: Callable[[Any], str], **lines: str
) -> Chart:
    """`lines` has the key of each line, by its name."""
    ages = range(1 - len(readings), 1)
    series = [
        Series(name * (len(lines) > 1), style, ages, [_or_nan(each[key]) for each in readings])
        for style, (name, key) in enumerate(lines.items())
    ]
    now = " / ".join(show(readings[-1][key]) for key in lines.values()) if readings else ""
    return Chart(
        title,
        series,
        "line",
        lambda age: f"{age:.0f} s",
        show,
        whole_x=True,
        note=now,
        bytes_y=show is format_size,
    )


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def live_charts(readings: Sequence[Reading]) -> list[Chart]:
    latency = _over_time(readings, "Latency, p50 / p99", format_ms, p50="p50_ms", p99="p99_ms")
    queue = _over_time(readings, "Queue depth", format_count, depth="queue_depth")
    if readings and readings[-1]["cache_bytes"] is not None:
        tokens = _over_time(readings, "Tokens a second", format_count, rate="tokens_per_s")
        cache = _over_time(readings, "Cache memory", format_size, size="cache_bytes")
        return [tokens, latency, queue, cache]
    sizes = readings[-1]["batch_sizes"] if readings else {}
    counts = Series("", 0, [int(size) for size in sizes], list(sizes.values()))
    rate = _over_time(readings, "Requests a second", format_count, rate="requests_per_s")
    return [
        rate,
        latency,
        queue,
        Chart("Batch sizes", [counts], "bars", format_count, whole_x=True),
    ]
