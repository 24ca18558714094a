"""Choosing the next rate to try, in the search for the highest that a server sustains.

The rate grows until a step fails. The search then narrows the gap between `low`, the fastest step
that holds, and `high`, the slowest step that fails.
"""

import math
from collections.abc import Sequence

from gpux_tui.base import limits
from gpux_tui.serve.load.steps import LoadStep

_PRECISION = 1.04  # The search ends when `high` is within this factor of `low`.
_FIRST_UTILIZATION = 0.5  # The first rate keeps one session busy for this share of the time.
_QUEUEING_FACTOR = 1.5  # A tail this many times a lone request's latency shows a queue.
_STEPS_FOR_DOUBT = 3  # A failure is tried again if this many steps since have all held.
# Queues grow long just under a server's capacity. These two are shares of that capacity.
_NEAR_CAPACITY = 0.95
_SAFE_CAPACITY = 0.9
_GROWTH_NEAR_CAPACITY = 1.1
# An interpolated rate stays within these shares of the gap, so that each step narrows it.
_MIN_SHARE_OF_GAP = 0.3
_MAX_SHARE_OF_GAP = 0.7


def latest(steps: Sequence[LoadStep]) -> list[LoadStep]:
    """Return the last step at each rate, in order of rate."""
    by_rate = {step.rate: step for step in steps}
    return [by_rate[rate] for rate in sorted(by_rate)]


def bounds(steps: Sequence[LoadStep]) -> tuple[LoadStep | None, LoadStep | None]:
    """Return `low` and `high`: the step just below the slowest one that fails, and that one."""
    low = None
    for step in latest(steps):
        if not step.holds:
            return low, step
        low = step
    return low, None


def _is_doubtful(high: LoadStep, steps: Sequence[LoadStep]) -> bool:
    """Return whether later steps suggest that a step failed only from a passing disturbance."""
    attempts = [step for step in steps if step.rate == high.rate]
    if len(attempts) > 1:
        return False
    later = steps[steps.index(high) + 1 :]
    if not high.keeps_up and any(step.holds and step.rate > high.achieved for step in later):
        return True
    return len(later) >= _STEPS_FOR_DOUBT and all(step.holds for step in later)


def _rate_below_overload(low: LoadStep, high: LoadStep) -> float:
    capacity = high.achieved  # An overloaded server answers as fast as it can.
    if low.rate < _NEAR_CAPACITY * capacity:
        return max(_SAFE_CAPACITY * capacity, math.sqrt(low.rate * capacity))
    return min(low.rate * _GROWTH_NEAR_CAPACITY, math.sqrt(low.rate * high.rate))


def _interpolated_rate(low: LoadStep, high: LoadStep, p99_ms: float | None) -> float:
    """Estimate the rate at which the tail reaches its limit, if it grows exponentially."""
    share = 0.5
    if p99_ms and low.tail_ms and high.tail_ms and high.tail_ms > p99_ms:
        share = math.log(p99_ms / low.tail_ms) / math.log(high.tail_ms / low.tail_ms)
        share = min(max(share, _MIN_SHARE_OF_GAP), _MAX_SHARE_OF_GAP)
    return low.rate + share * (high.rate - low.rate)


def _rate_between(low: LoadStep, high: LoadStep, p99_ms: float | None) -> float | None:
    if high.rate <= _PRECISION * low.rate:
        return None
    if high.keeps_up:
        return _interpolated_rate(low, high, p99_ms)
    return _rate_below_overload(low, high)


def _rate_above(low: LoadStep, lone_ms: float) -> float | None:
    if low.rate >= limits.LOAD_RATE:
        return None
    has_queue = (low.tail_ms or 0) > _QUEUEING_FACTOR * lone_ms
    growth = 2 if has_queue else 4
    return min(low.rate * growth, limits.LOAD_RATE)


def _rate_below(high: LoadStep, lone_ms: float, p99_ms: float | None) -> float | None:
    is_too_slow_alone = p99_ms is not None and lone_ms > p99_ms
    if is_too_slow_alone or not high.achieved:
        return None
    return min(high.rate, high.achieved) / 2


def next_rate(steps: Sequence[LoadStep], lone_ms: float, p99_ms: float | None) -> float | None:
    """Return the rate to try next, or None if the search is over.

    `lone_ms` is the latency of a request that has the server to itself.
    """
    low, high = bounds(steps)
    if high and _is_doubtful(high, steps):
        return high.rate
    if low and high:
        return _rate_between(low, high, p99_ms)
    if low:
        return _rate_above(low, lone_ms)
    if high:
        return _rate_below(high, lone_ms, p99_ms)
    return min(_FIRST_UTILIZATION * 1000 / lone_ms, limits.LOAD_RATE)
