"""One step of a load test: requests at one rate, and what became of them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.percentiles import percentile
from gpux_tui.base.text import printable
from gpux_tui.serve.load.generator import BROKEN, MAX_CONNECTIONS, UNANSWERED

_MIN_ANSWERED_SHARE = 0.95  # A server keeps up if it answers this share of the rate.
_MAX_CPU_SHARE = 0.85  # A generator that uses more of a core than this is saturated.
_JITTER_MS = 10.0  # A shorter delay is usual on any system.
_FAILURE_NAMES = {UNANSWERED: "timeout", BROKEN: "connection"}


@dataclass(frozen=True)
class RequestTimes:
    """What the generator saw. Each array has one entry for each request that it started.

    Times are in seconds from the start of the step. NaN means that it never happened.
    """

    woke: np.ndarray  # The generator noticed that the request was due.
    sent: np.ndarray  # A connection took the request.
    done: np.ndarray  # The request was answered, or it failed.
    status: np.ndarray
    ended: float  # The generator stopped waiting for answers.
    cpu_share: float  # The generator used this share of one core.
    first_error: str | None

    @property
    def succeeded(self) -> np.ndarray:
        return (self.status >= 200) & (self.status < 300)


class LoadStep(BaseModel):
    """The figures of one step. A latency counts from when the request was due, not sent."""

    rate: float
    achieved: float  # This is the number of successful answers a second.
    p50_ms: float | None
    p99_ms: float | None  # This is None for fewer than 100 requests.
    max_ms: float | None
    errors: int
    errors_by_status: dict[str, int] = {}
    first_error: str | None = None
    requests: int
    seconds: float
    generator_limit: str | None = None  # This says how the generator held the step back, if it did.
    holds: bool = False  # The server sustained the rate.

    @property
    def tail_ms(self) -> float | None:
        """The p99, or the slowest latency if there were too few requests for one."""
        return self.max_ms if self.p99_ms is None else self.p99_ms

    @property
    def keeps_up(self) -> bool:
        return self.achieved >= _MIN_ANSWERED_SHARE * self.rate

    def is_within(self, p99_ms: float | None) -> bool:
        is_quick = p99_ms is None or (self.tail_ms or 0) <= p99_ms
        return is_quick and self.keeps_up and not self.errors


def arrivals(rate: float, seconds: float, seed: int) -> np.ndarray:
    """Return the due times of a Poisson process that has exactly the expected number of requests.

    A random number of requests would move a short step's rate by 10%.
    """
    count = max(round(rate * seconds), 1)
    random = np.random.default_rng(seed)
    return np.sort(random.uniform(0, count / rate, count))


def _p99_ms(delays: np.ndarray, times: RequestTimes) -> float:
    """Return the p99 of delays in seconds. One that never ended counts as the whole step."""
    bounded = np.nan_to_num(delays, nan=times.ended)
    return 1000 * float(np.percentile(bounded, 99))


def _is_server_steady(times: RequestTimes) -> bool:
    """Return whether all answers took about as long. A server that falls behind gets slower."""
    is_done = ~np.isnan(times.done)
    if not is_done.any():
        return False
    durations = times.done[is_done] - times.sent[is_done]
    p5_ms = 1000 * float(np.percentile(durations, 5))
    return _p99_ms(durations, times) < 2 * p5_ms


def _generator_limit(due: np.ndarray, times: RequestTimes, tail_ms: float) -> str | None:
    """Return how the generator held a step back, or None if it did not."""
    if times.cpu_share > _MAX_CPU_SHARE and len(due) > MAX_CONNECTIONS:
        return "it used a whole core"
    lateness_ms = _p99_ms(times.woke - due, times)
    if lateness_ms > max(tail_ms / 2, _JITTER_MS):
        return "it did not get enough CPU time to send on schedule"
    connection_wait_ms = _p99_ms(times.sent - times.woke, times)
    if connection_wait_ms > _JITTER_MS and _is_server_steady(times):
        return f"all of its {MAX_CONNECTIONS} connections were in use"
    return None


def _achieved_rate(times: RequestTimes, latencies_ms: np.ndarray, seconds: float) -> float:
    succeeded = times.succeeded
    if not succeeded.any():
        return 0.0
    # Even a server that keeps up gives its last answer one latency after the last request.
    shortest_latency = latencies_ms[succeeded].min() / 1000
    answering_seconds = times.done[succeeded].max() - shortest_latency
    return float(succeeded.sum() / max(seconds, answering_seconds))


def _count_failures(times: RequestTimes) -> Counter[str]:
    statuses = times.status[~times.succeeded].tolist()
    return Counter(_FAILURE_NAMES.get(status, str(status)) for status in statuses)


def summarise(rate: float, due: np.ndarray, times: RequestTimes, p99_ms: float | None) -> LoadStep:
    """Work out the figures of a step, and whether it holds within the limit `p99_ms`."""
    count = len(times.status)
    stopped_early = count < len(due)
    due = due[:count]
    seconds = due[-1] if stopped_early else count / rate

    # A request with no answer counts with the time that it was waited for.
    latencies_ms = 1000 * (np.nan_to_num(times.done, nan=times.ended) - due)
    counted_ms = latencies_ms[times.succeeded | (times.status == UNANSWERED)]
    failures = _count_failures(times)
    step = LoadStep(
        rate=rate,
        achieved=_achieved_rate(times, latencies_ms, seconds),
        p50_ms=percentile(counted_ms, 50),
        p99_ms=percentile(counted_ms, 99),
        max_ms=counted_ms.max() if counted_ms.size else None,
        errors=failures.total(),
        errors_by_status=failures,
        first_error=printable(times.first_error or "no answer in time") if failures else None,
        requests=count,
        seconds=seconds,
    )
    step.holds = step.is_within(p99_ms) and not stopped_early
    step.generator_limit = _generator_limit(due, times, step.tail_ms or 0)
    return step
