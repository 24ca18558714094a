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
from gpux_tui.serve.calls import CallSample, project_sample
from gpux_tui.serve.child import ChildServer
from gpux_tui.serve.events import TOKEN_VARIABLE, ServerEvent
from gpux_tui.serve.load.search import bounds, next_rate
from gpux_tui.serve.load.steps import Generator, LoadStep, arrivals, summarise
from gpux_tui.serve.load.url_sample import url_sample

SEARCH_SECONDS, RATE_SECONDS = 60.0, 10.0
_FIRST_PATIENCE = 60.0  # a first request may load or build something
_PATIENCE = 10.0
_WARM_UP_REQUESTS = 10
_ENOUGH_REQUESTS = 100  # for a p99
_MOST_MISSED = 0.05  # of a step's requests; past it, more would only bury the server


@dataclass(frozen=True)
class LoadOptions:
    data: DataRequest = field(default_factory=DataRequest)
    rate: float | None = None
    p99_ms: float | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        ranges = {
            "The rate": (self.rate, limits.LOAD_RATE),
            "The p99": (self.p99_ms, 1000 * limits.LOAD_TEST_SECONDS),
            "The budget": (self.budget, limits.LOAD_TEST_SECONDS),
        }
        for name, (value, most) in ranges.items():
            if value is not None and not 0 < value <= most:
                raise InputError(
                    f"{name} cannot be {value:g}.", f"Give a value above 0 and at most {most:,.0f}."
                )
        if self.rate and not 1 <= round(self.rate * self.seconds) <= limits.LOAD_REQUESTS:
            raise InputError(
                f"That rate for {self.seconds:g} s makes {self.rate * self.seconds:,.0f} requests.",
                f"Choose a rate and a budget that make from 1 to {limits.LOAD_REQUESTS:,}.",
            )

    @property
    def seconds(self) -> float:
        return self.budget or (RATE_SECONDS if self.rate else SEARCH_SECONDS)


class LoadResult(BaseModel):
    url: str
    sample: str  # what was sent, in words
    searched: bool
    p99_limit_ms: float | None
    lone_ms: float  # the latency of a request that has the server to itself
    max_rate: float | None = None
    limited_by: Literal["server", "generator", "budget"] | None = None
    steps: list[LoadStep] = []

    @property
    def failed(self) -> bool:
        is_checked = self.searched or self.p99_limit_ms is not None
        return self.max_rate is None if is_checked else not self.steps[0].achieved


OnStep = Callable[[LoadResult], object]


class _LoadTest:
    def __init__(self, generator: Generator, options: LoadOptions, url: str, job: Job) -> None:
        self._generator, self._options, self._url, self._job = generator, options, url, job
        self._end = math.inf

    def _lone(self, patience: float) -> LoadStep:
        return summarise(1, np.zeros(1), self._generator.send(np.zeros(1), patience), None)

    def warm_up(self) -> float:
        """Gives the latency of a lone request."""
        self._job.say("Warming up")
        if (first := self._lone(_FIRST_PATIENCE)).errors:
            remedy = "Check the URL, and that the data suits the model."
            remedy = f"Set {TOKEN_VARIABLE}." if "401" in first.errors_by_status else remedy
            raise GpuxError(
                f"The first request to {self._url} failed: {first.first_error}.", remedy
            )
        began, times = time.monotonic(), list[float]()
        self._end = began + self._options.seconds
        while (
            len(times) < _WARM_UP_REQUESTS and time.monotonic() < began + self._options.seconds / 20
        ):
            times += filter(None, [self._lone(_PATIENCE).max_ms])
        return statistics.median(times or [first.max_ms or 0])

    def step(self, rate: float, seconds: float, lone_ms: float, number: int) -> LoadStep:
        options, due = self._options, arrivals(rate, seconds, number)
        done = 1 - (self._end - time.monotonic()) / options.seconds
        self._job.say(f"Sending {format_count(rate)} requests a second", min(done, 1))
        limit = (options.p99_ms or max(20 * lone_ms, 1000)) / 1000
        patience = min(max(_PATIENCE, 2 * limit), _FIRST_PATIENCE)
        most_missed = max(round(_MOST_MISSED * len(due)), 5)
        outcome = self._generator.send(due, patience, None if options.rate else limit, most_missed)
        step = summarise(rate, due, outcome, options.p99_ms)
        step.holds &= step.requests == len(due)
        return step

    def seconds_for(self, rate: float, is_bracketed: bool) -> float | None:
        """Steps are short until one has failed. None if too little time is left."""
        budget, left = self._options.seconds, self._end - time.monotonic()
        wanted = max(budget / (8 if is_bracketed else 24), min(_ENOUGH_REQUESTS / rate, budget / 5))
        return min(wanted, left, limits.LOAD_REQUESTS / rate) if left > wanted / 2 else None


def _search(test: _LoadTest, result: LoadResult, on_step: OnStep) -> None:
    result.limited_by = "budget"
    while rate := next_rate(result.steps, result.lone_ms, result.p99_limit_ms):
        seconds = test.seconds_for(rate, all(bounds(result.steps)))
        if not seconds or (rate * seconds < 1 and result.steps):
            break
        result.steps.append(test.step(rate, seconds, result.lone_ms, len(result.steps)))
        low, high = bounds(result.steps)
        result.max_rate = low.rate if low else None
        if high:
            result.limited_by = "generator" if high.generator_limit else "server"
        on_step(result.model_copy(deep=True))
    if result.max_rate == limits.LOAD_RATE:
        result.limited_by = "generator"


def _run(
    address: Address, sample: CallSample, options: LoadOptions, job: Job, on_step: OnStep
) -> LoadResult:
    url = address.origin + sample.calls[0].path
    with Generator(address, sample.calls, job) as generator:
        test = _LoadTest(generator, options, url, job)
        result = LoadResult(
            url=url,
            sample=sample.description,
            searched=not options.rate,
            p99_limit_ms=options.p99_ms,
            lone_ms=test.warm_up(),
        )
        if not options.rate:
            _search(test, result, on_step)
            return result
        result.steps = [step := test.step(options.rate, options.seconds, result.lone_ms, 0)]
    result.max_rate = step.rate if step.holds and options.p99_ms else None
    result.limited_by = "generator" if step.generator_limit else None if step.holds else "server"
    return result


@contextlib.contextmanager
def _own_server(project: Project, job: Job) -> Iterator[str]:
    """On a free port of loopback, whatever the config says."""

    def on_event(event: ServerEvent | None) -> None:
        if event and event.event == "warning":
            job.warn(event.message)

    job.say("Starting the server")
    server = ChildServer(project.location, ["--host", "127.0.0.1", "--port", "0", "--no-watch"])
    try:
        server.wait(job, on_event)
        yield server.url
    finally:
        server.stop(patience=1)


def load_project(
    project: Project,
    url: str | None,
    options: LoadOptions,
    job: Job,
    on_step: OnStep = lambda _: None,
) -> LoadResult:
    """Against the project's server at `url`, else one that is started for the test."""
    if url is None:
        sample = project_sample(project, options.data, job)
        with _own_server(project, job) as own:
            return _run(Address.parse(own), sample, options, job, on_step)
    address, sample = Address.parse(url), project_sample(project, options.data, job)
    # The URL may name the route, or only the prefix behind which a proxy has the server.
    prefix = address.path.removesuffix("/").removesuffix(sample.calls[0].path)
    calls = [replace(call, path=prefix + call.path) for call in sample.calls]
    return _run(address, replace(sample, calls=calls), options, job, on_step)


def load_url(url: str, options: LoadOptions, job: Job) -> LoadResult:
    address = Address.parse(url)
    return _run(address, url_sample(address, options.data, job), options, job, lambda _: None)
