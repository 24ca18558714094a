"""A load test in words and as a chart, the same in the pane and on the command line."""

from collections.abc import Callable

from gpux_tui.base.text import format_count, format_ms, plural
from gpux_tui.serve.load.measuring import LoadResult
from gpux_tui.serve.load.search import bounds, latest
from gpux_tui.serve.load.steps import LoadStep
from gpux_widgets.charts import Chart, Series

_ROUGH = 1.15  # a search that ends with its bounds further apart says so


def _outcome(step: LoadStep) -> str:
    if step.holds:
        return "✓ sustained"
    if step.generator_limit:
        return "? generator"
    return "✗ errors" if step.errors else "✗ too slow" if step.keeps_up else "✗ overloaded"


COLUMNS: dict[str, Callable[[LoadStep], str]] = {
    "rate/s": lambda step: format_count(step.rate),
    "achieved/s": lambda step: format_count(step.achieved),
    "p50": lambda step: format_ms(step.p50_ms),
    "p99": lambda step: "≤ " * (step.p99_ms is None) + format_ms(step.tail_ms),
    "max": lambda step: format_ms(step.max_ms),
    "requests": lambda step: f"{step.requests:,}",
    "errors": lambda step: f"{step.errors:,}",
    "": lambda step: f" {_outcome(step)}",
}


def _rate(step: LoadStep) -> str:
    return f"{format_count(step.rate)} requests a second"


def _tail(step: LoadStep) -> str:
    return f"{'a p99' if step.p99_ms else 'a slowest answer'} of {format_ms(step.tail_ms)}"


def _failure(step: LoadStep) -> str:
    if step.generator_limit:
        return (
            f"At {_rate(step)} the load generator was the limit, not the server: "
            f"{step.generator_limit}."
        )
    if step.errors:
        failed = f"{step.errors:,} of {plural(step.requests, 'request')} failed"
        return f"At {_rate(step)}, {failed}. The first error was: {step.first_error}"
    if not step.keeps_up:
        return f"At {_rate(step)} the server answered only {format_count(step.achieved)} a second."
    return f"At {_rate(step)} the server had {_tail(step)}."


def conclusion(result: LoadResult) -> list[str]:
    low, high = bounds(result.steps)
    limit = f" within a p99 of {format_ms(result.p99_limit_ms)}" if result.p99_limit_ms else ""
    lines = []
    if low:
        is_open = result.searched and result.limited_by != "server"
        verb = f"sustains {'at least ' * is_open}{'up to ' * (result.searched and not is_open)}"
        lines.append(f"The server {verb}{_rate(low)}{limit}. At that rate it had {_tail(low)}.")
    elif result.searched:
        lone = format_ms(result.lone_ms)
        lines.append(
            f"The server sustained none of the rates tried{limit}. A single request takes {lone}."
        )
    if blamed := high or (low if low and low.generator_limit else None):
        lines.append(_failure(blamed))
    is_rough = low and high and high.rate > _ROUGH * low.rate and not high.generator_limit
    if result.limited_by == "budget" or is_rough:
        lines.append("The budget ended before the limit was found. A longer budget would find it.")
    if low and low.p99_ms is None:
        lines.append("A p99 needs 100 requests, so the slowest answer was used in its place.")
    return lines


def latency_chart(result: LoadResult | None) -> Chart:
    steps = latest(result.steps) if result else []
    lines = {"p50": [s.p50_ms for s in steps], "p99": [s.tail_ms for s in steps]}
    series = [
        Series(name, style, [s.rate for s in steps], [value or 0 for value in values])
        for style, (name, values) in enumerate(lines.items())
    ]
    if result and result.p99_limit_ms and len(steps) > 1:
        ends = [steps[0].rate, steps[-1].rate]
        series.insert(0, Series("limit", 5, ends, [result.p99_limit_ms] * 2))  # under the others
    note = f"sustains {format_count(result.max_rate)}/s" if result and result.max_rate else ""

    def per_second(rate: float) -> str:
        return f"{format_count(rate)}/s"

    return Chart("Latency by rate", series, "line", per_second, format_ms, y_log=True, note=note)
