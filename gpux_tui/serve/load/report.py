"""A load test in words and as a chart, the same in the pane and on the command line."""

from collections.abc import Callable

from gpux_tui.base.text import format_count, format_ms, plural
from gpux_tui.serve.load.measuring import LoadResult
from gpux_tui.serve.load.search import bounds, latest
from gpux_tui.serve.load.steps import LoadStep
from gpux_widgets.charts import Chart, Series

_MAX_GAP = 1.15  # A search whose bounds end further apart than this factor is unfinished.
_P50_STYLE = 0
_P99_STYLE = 1
_LIMIT_STYLE = 5


def _verdict(step: LoadStep) -> str:
    if step.holds:
        return "✓ sustained"
    if step.generator_limit:
        return "? generator"
    if step.errors:
        return "✗ errors"
    if step.keeps_up:
        return "✗ too slow"
    return "✗ overloaded"


def _p99_cell(step: LoadStep) -> str:
    if step.p99_ms is None:
        return f"≤ {format_ms(step.max_ms)}"
    return format_ms(step.p99_ms)


COLUMNS: dict[str, Callable[[LoadStep], str]] = {
    "rate/s": lambda step: format_count(step.rate),
    "achieved/s": lambda step: format_count(step.achieved),
    "p50": lambda step: format_ms(step.p50_ms),
    "p99": _p99_cell,
    "max": lambda step: format_ms(step.max_ms),
    "requests": lambda step: f"{step.requests:,}",
    "errors": lambda step: f"{step.errors:,}",
    "": lambda step: f" {_verdict(step)}",
}


def _describe_rate(step: LoadStep) -> str:
    return f"{format_count(step.rate)} requests a second"


def _describe_tail(step: LoadStep) -> str:
    figure = "a p99" if step.p99_ms else "a slowest answer"
    return f"{figure} of {format_ms(step.tail_ms)}"


def _describe_p99_limit(result: LoadResult) -> str:
    if not result.p99_limit_ms:
        return ""
    return f" within a p99 of {format_ms(result.p99_limit_ms)}"


def _describe_success(result: LoadResult, step: LoadStep) -> str:
    if not result.searched:
        verb = "sustains"
    elif result.limited_by == "server":
        verb = "sustains up to"
    else:
        verb = "sustains at least"
    return (
        f"The server {verb} {_describe_rate(step)}{_describe_p99_limit(result)}. "
        f"At that rate it had {_describe_tail(step)}."
    )


def _describe_failure(step: LoadStep) -> str:
    rate = _describe_rate(step)
    if step.generator_limit:
        return (
            f"At {rate} the load generator was the limit, not the server: {step.generator_limit}."
        )
    if step.errors:
        failed = f"{step.errors:,} of {plural(step.requests, 'request')} failed"
        return f"At {rate}, {failed}. The first error was: {step.first_error}"
    if not step.keeps_up:
        return f"At {rate} the server answered only {format_count(step.achieved)} a second."
    return f"At {rate} the server had {_describe_tail(step)}."


def _has_wide_gap(low: LoadStep | None, high: LoadStep | None) -> bool:
    if low is None or high is None or high.generator_limit:
        return False
    return high.rate > _MAX_GAP * low.rate


def conclusion(result: LoadResult) -> list[str]:
    """Return the lines that say which rate the server sustains, and what limits it."""
    low, high = bounds(result.steps)
    lines = []
    if low:
        lines.append(_describe_success(result, low))
    elif result.searched:
        lines.append(
            f"The server sustained none of the rates tried{_describe_p99_limit(result)}. "
            f"A single request takes {format_ms(result.lone_ms)}."
        )
    if high:
        lines.append(_describe_failure(high))
    elif low and low.generator_limit:
        lines.append(_describe_failure(low))
    if result.limited_by == "budget" or _has_wide_gap(low, high):
        lines.append("The budget ended before the limit was found. A longer budget would find it.")
    if low and low.p99_ms is None:
        lines.append("A p99 needs 100 requests, so the slowest answer was used in its place.")
    return lines


def _per_second(rate: float) -> str:
    return f"{format_count(rate)}/s"


def latency_chart(result: LoadResult | None) -> Chart:
    """Chart the latency at each rate. The chart is empty if there is no result yet."""
    steps = latest(result.steps) if result else []
    rates = [step.rate for step in steps]
    series = []
    if result and result.p99_limit_ms and len(steps) > 1:
        # The limit comes first, so that it is drawn under the others.
        limit = result.p99_limit_ms
        series.append(Series("limit", _LIMIT_STYLE, [rates[0], rates[-1]], [limit, limit]))
    series.append(Series("p50", _P50_STYLE, rates, [step.p50_ms or 0 for step in steps]))
    series.append(Series("p99", _P99_STYLE, rates, [step.tail_ms or 0 for step in steps]))
    note = ""
    if result and result.max_rate:
        note = f"sustains {_per_second(result.max_rate)}"
    return Chart("Latency by rate", series, "line", _per_second, format_ms, y_log=True, note=note)
