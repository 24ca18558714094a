"""A load test: one rate, or a search for the highest. It is bounded in time and in requests."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_count
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.project import Project
from gpux_tui.serve.address import Address
from gpux_tui.serve.child import ChildServer
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.load.generator_process import LoadGenerator
from gpux_tui.serve.load.search import bounds, next_rate
from gpux_tui.serve.load.steps import LoadStep, arrivals, summarise
from gpux_tui.serve.load.url_sample import url_sample
from gpux_tui.serve.samples import CallSample, project_sample

_DEFAULT_SEARCH_SECONDS = 60.0
_DEFAULT_RATE_SECONDS = 10.0
_TIMEOUT_SECONDS = 10.0
_MAX_TIMEOUT_SECONDS = 60.0  # The first request gets this, since it may load or build something.
_WARM_UP_REQUESTS = 10
_REQUESTS_FOR_P99 = 100

# Each of these is a share of the test's budget.
_WARM_UP_SHARE = 1 / 20
_SHORT_STEP_SHARE = 1 / 24
_LONG_STEP_SHARE = 1 / 8
_MAX_STEP_SHARE = 1 / 5

# A step of a search stops once this many requests are late, since more would only bury the server.
_MAX_MISSED_SHARE = 0.05
_ALWAYS_ALLOWED_MISSES = 5
# If no p99 is given, a request is late once it has passed both of these.
_LATE_MS = 1000
_LATE_FACTOR = 20  # This multiplies the latency of a lone request.


def _check_range(name: str, value: float | None, maximum: float) -> None:
    if value is not None and not 0 < value <= maximum:
        raise InputError(
            f"{name} cannot be {value:g}.", f"Give a value above 0 and at most {maximum:,.0f}."
        )


@dataclass(frozen=True)
class LoadOptions:
    data: DataRequest = field(default_factory=DataRequest)
    rate: float | None = None  # Without a rate, the test searches for the highest.
    p99_ms: float | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        _check_range("The rate", self.rate, limits.LOAD_RATE)
        _check_range("The p99", self.p99_ms, 1000 * limits.LOAD_TEST_SECONDS)
        _check_range("The budget", self.budget, limits.LOAD_TEST_SECONDS)
        if not self.rate:
            return
        requests = self.rate * self.seconds
        if not 1 <= round(requests) <= limits.LOAD_REQUESTS:
            raise InputError(
                f"That rate for {self.seconds:g} s makes {requests:,.0f} requests.",
                f"Choose a rate and a budget that make from 1 to {limits.LOAD_REQUESTS:,}.",
            )

    @property
    def seconds(self) -> float:
        if self.budget:
            return self.budget
        return _DEFAULT_RATE_SECONDS if self.rate else _DEFAULT_SEARCH_SECONDS


class LoadResult(BaseModel):
    url: str
    sample: str  # This describes what was sent.
    searched: bool
    p99_limit_ms: float | None
    lone_ms: float  # This is the latency of a request that has the server to itself.
    max_rate: float | None = None
    limited_by: Literal["server", "generator", "budget"] | None = None
    steps: list[LoadStep] = []

    @property
    def failed(self) -> bool:
        if self.searched or self.p99_limit_ms is not None:
            return self.max_rate is None
        # With nothing to meet, a test fails only if no request succeeded.
        return not self.steps[0].achieved


OnStep = Callable[[LoadResult], object]


def _ignore_step(_result: LoadResult) -> None:
    pass


class _LoadTest:
    """Runs the steps of one test, and keeps them within its budget."""

    def __init__(self, generator: LoadGenerator, options: LoadOptions, url: str, job: Job) -> None:
        self._generator = generator
        self._options = options
        self._url = url
        self._job = job
        self._deadline = math.inf

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _send_one(self, timeout: float) -> LoadStep:
        due = np.zeros(1)
        times = self._generator.send(due, timeout)
        return summarise(1, due, times, p99_ms=None)

    def _send_first(self) -> LoadStep:
        first = self._send_one(_MAX_TIMEOUT_SECONDS)
        if not first.errors:
            return first
        if "401" in first.errors_by_status:
            remedy = f"Set {TOKEN_VARIABLE}."
        else:
            remedy = "Check the URL, and that the data suits the model."
        raise GpuxError(f"The first request to {self._url} failed: {first.first_error}.", remedy)

    def warm_up(self) -> float:
        """Warm the server up, start the budget's clock, and return a lone request's latency."""
        self._job.say("Warming up")
        first = self._send_first()
        started = time.monotonic()
        self._deadline = started + self._options.seconds
        warm_up_end = started + _WARM_UP_SHARE * self._options.seconds
        latencies_ms: list[float] = []
        while len(latencies_ms) < _WARM_UP_REQUESTS and time.monotonic() < warm_up_end:
            if latency_ms := self._send_one(_TIMEOUT_SECONDS).max_ms:
                latencies_ms.append(latency_ms)
        if not latencies_ms:
            return first.max_ms or 0
        return statistics.median(latencies_ms)

    def run_step(self, rate: float, seconds: float, lone_ms: float, seed: int) -> LoadStep:
        options = self._options
        due = arrivals(rate, seconds, seed)
        progress = 1 - self._seconds_left() / options.seconds
        self._job.say(f"Sending {format_count(rate)} requests a second", min(progress, 1))

        max_latency_ms = options.p99_ms or max(_LATE_FACTOR * lone_ms, _LATE_MS)
        max_latency = max_latency_ms / 1000
        timeout = min(max(_TIMEOUT_SECONDS, 2 * max_latency), _MAX_TIMEOUT_SECONDS)
        if options.rate:  # A rate that the user chose is sent to the end.
            times = self._generator.send(due, timeout)
        else:
            max_missed = max(round(_MAX_MISSED_SHARE * len(due)), _ALWAYS_ALLOWED_MISSES)
            times = self._generator.send(due, timeout, max_latency, max_missed)
        return summarise(rate, due, times, options.p99_ms)

    def step_seconds(self, rate: float, is_bracketed: bool) -> float | None:
        """Return how long the next step of a search lasts, or None if too little time is left.

        Steps are short until one has held and one has failed.
        """
        budget = self._options.seconds
        share = _LONG_STEP_SHARE if is_bracketed else _SHORT_STEP_SHARE
        seconds_for_p99 = min(_REQUESTS_FOR_P99 / rate, _MAX_STEP_SHARE * budget)
        wanted = max(share * budget, seconds_for_p99)
        left = self._seconds_left()
        if left <= wanted / 2:
            return None
        return min(wanted, left, limits.LOAD_REQUESTS / rate)


def _search(test: _LoadTest, result: LoadResult, on_step: OnStep) -> None:
    """Search for the highest rate that holds, and record each step in the result."""
    result.limited_by = "budget"
    is_bracketed = False
    while rate := next_rate(result.steps, result.lone_ms, result.p99_limit_ms):
        seconds = test.step_seconds(rate, is_bracketed)
        if seconds is None:
            break
        if result.steps and rate * seconds < 1:  # There is no time for even one request.
            break
        step = test.run_step(rate, seconds, result.lone_ms, seed=len(result.steps))
        result.steps.append(step)

        low, high = bounds(result.steps)
        is_bracketed = low is not None and high is not None
        result.max_rate = low.rate if low else None
        if high:
            result.limited_by = "generator" if high.generator_limit else "server"
        on_step(result.model_copy(deep=True))
    if result.max_rate == limits.LOAD_RATE:
        result.limited_by = "generator"


def _measure_rate(test: _LoadTest, result: LoadResult, rate: float, seconds: float) -> None:
    """Run one step at a fixed rate, and record it in the result."""
    step = test.run_step(rate, seconds, result.lone_ms, seed=0)
    result.steps = [step]
    if step.holds and result.p99_limit_ms:
        result.max_rate = step.rate
    if step.generator_limit:
        result.limited_by = "generator"
    elif not step.holds:
        result.limited_by = "server"


def _run(
    address: Address, sample: CallSample, options: LoadOptions, job: Job, on_step: OnStep
) -> LoadResult:
    url = address.origin + sample.calls[0].path
    with LoadGenerator(address, sample.calls, job) as generator:
        test = _LoadTest(generator, options, url, job)
        lone_ms = test.warm_up()
        result = LoadResult(
            url=url,
            sample=sample.description,
            searched=not options.rate,
            p99_limit_ms=options.p99_ms,
            lone_ms=lone_ms,
        )
        if options.rate:
            _measure_rate(test, result, options.rate, options.seconds)
        else:
            _search(test, result, on_step)
    return result


@contextlib.contextmanager
def _temporary_server(project: Project, job: Job) -> Iterator[Address]:
    """Serve the project during the block, on a free port of loopback whatever its config says."""

    def on_event(event: ServerEvent | None) -> None:
        if event and event.event == "warning":
            job.warn(event.message)

    job.say("Starting the server")
    flags = ["--host", "127.0.0.1", "--port", "0", "--no-watch"]
    if project.trusted:
        flags += ["--trust"]
    server = ChildServer(project.location, flags)
    try:
        server.wait(job, on_event)
        yield Address.parse(server.url)
    finally:
        server.stop(patience=1)


def _under_prefix(sample: CallSample, address: Address) -> CallSample:
    """Return the sample with its route put under the path of an address."""
    # The URL may name the route, or only the prefix behind which a proxy has the server.
    route = sample.calls[0].path
    prefix = address.path.removesuffix("/").removesuffix(route)
    calls = [replace(call, path=prefix + call.path) for call in sample.calls]
    return replace(sample, calls=calls)


def load_project(
    project: Project,
    url: str | None,
    options: LoadOptions,
    job: Job,
    on_step: OnStep = _ignore_step,
) -> LoadResult:
    """Test the project's server at `url`. Without a URL, start a server for the test."""
    if url is None:
        sample = project_sample(project, options.data, job)
        with _temporary_server(project, job) as address:
            return _run(address, sample, options, job, on_step)
    address = Address.parse(url)
    sample = project_sample(project, options.data, job)
    return _run(address, _under_prefix(sample, address), options, job, on_step)


def load_url(url: str, options: LoadOptions, job: Job) -> LoadResult:
    """Test a server for which there is no project."""
    address = Address.parse(url)
    sample = url_sample(address, options.data, job)
    return _run(address, sample, options, job, _ignore_step)
