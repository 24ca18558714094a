"""Which rate to try next, on the way to the highest that holds."""

import math
from collections.abc import Sequence

from gpux_tui.base import limits
from gpux_tui.serve.load.steps import LoadStep

CLOSE = 1.04  # the search ends when a rate this much above one that holds does not


def latest(steps: Sequence[LoadStep]) -> list[LoadStep]:
    """By rate. A step that was repeated replaces the first."""
    return sorted({step.rate: step for step in steps}.values(), key=lambda step: step.rate)


def _is_doubtful(high: LoadStep, steps: Sequence[LoadStep]) -> bool:
    """Whether later steps suggest that it failed only because of a passing disturbance."""
    since = steps[steps.index(high) + 1 :]
    is_repeated = sum(step.rate == high.rate for step in steps) > 1
    is_belied = any(s.holds and s.rate > high.achieved for s in since) and not high.keeps_up
    return not is_repeated and (is_belied or (len(since) > 2 and all(s.holds for s in since)))


def bounds(steps: Sequence[LoadStep]) -> tuple[LoadStep | None, LoadStep | None]:
    """The slowest step that fails, and before it the fastest that holds."""
    steps = latest(steps)
    high = min((s for s in steps if not s.holds), key=lambda s: s.rate, default=None)
    below = (s for s in steps if s.holds and not (high and s.rate >= high.rate))
    return max(below, key=lambda s: s.rate, default=None), high


def _between(low: LoadStep, high: LoadStep, p99_ms: float | None) -> float:
    if not high.keeps_up and low.rate < 0.95 * high.achieved:
        # What an overloaded server answers is its capacity, and queues grow long just under that.
        return max(0.9 * high.achieved, math.sqrt(low.rate * high.achieved))
    if not high.keeps_up:
        return min(low.rate * 1.1, math.sqrt(low.rate * high.rate))
    share = 0.5
    if p99_ms and low.tail_ms and (high.tail_ms or 0) > p99_ms:
        share = math.log(p99_ms / low.tail_ms) / math.log((high.tail_ms or 0) / low.tail_ms)
    return low.rate + min(max(share, 0.3), 0.7) * (high.rate - low.rate)


def next_rate(steps: Sequence[LoadStep], lone_ms: float, p99_ms: float | None) -> float | None:
    """`lone_ms` is the latency of a request that has the server to itself. None ends the search."""
    low, high = bounds(steps)
    if high and _is_doubtful(high, steps):
        return high.rate
    if low and high:
        return _between(low, high, p99_ms) if high.rate > CLOSE * low.rate else None
    if low:
        has_queue = (low.tail_ms or 0) > 1.5 * lone_ms
        faster = min(low.rate * (2 if has_queue else 4), limits.LOAD_RATE)
        return faster if faster > low.rate else None
    if high:
        is_hopeless = not high.achieved or (p99_ms is not None and lone_ms > p99_ms)
        return None if is_hopeless else min(high.rate, high.achieved) / 2
    return min(500 / lone_ms, limits.LOAD_RATE)  # which keeps one session half busy
