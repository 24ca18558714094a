"""A model that is loaded in a worker."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from gpux_tui.base import limits
from gpux_tui.base.errors import RunTimeout
from gpux_tui.base.jobs import Job
from gpux_tui.engine.generation import Generation
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.engine.workload import Workload
from gpux_tui.workers.client import Worker
from gpux_tui.workers.environments import Environment
from gpux_tui.workers.failures import timeout_error

Outputs = dict[str, Any]
_GRACE_SECONDS = 1.0  # for a run to stop by itself, before its worker is killed


class Placed(NamedTuple):
    provider: str
    name: str
    op: str
    partition: int = 0


class Timed(NamedTuple):
    """In nanoseconds."""

    samples: list[int]
    elapsed: int
    tokens: list[list[int]]  # of each generation, the time that each of its tokens took


class Channel(Protocol):
    """A way to the engine's operations."""

    alive: bool

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any: ...
    def close(self) -> None: ...


class Session(AbstractContextManager["Session"]):
    """Without a `channel`, it starts a worker of its own."""

    def __init__(
        self,
        environment: Environment,
        spec: SessionSpec,
        job: Job,
        patience: float = limits.LOAD_SECONDS,
        channel: Channel | None = None,
    ) -> None:
        self.host, self.spec = environment.host, spec
        self.stores_inputs = False  # on its host, which suits those that will come again
        files = [Path(file) for file in (spec.model, *spec.data_files)]
        there = replace(
            spec,
            model=self.host.give(files, job),
            save_optimized=spec.save_optimized and self.host.place_for(spec.save_optimized),
            profile_prefix=spec.profile_prefix and self.host.place_for(spec.profile_prefix),
        )
        self.channel = channel or Worker(environment)
        try:
            loaded = self.channel.call("load", job, patience, spec=asdict(there))
            if spec.save_optimized and there.save_optimized:
                # A profile reads only the graph.
                for end in ("",) if spec.profile_prefix else ("", ".data"):
                    self.host.take(
                        there.save_optimized + end, Path(spec.save_optimized).parent, job
                    )
        except BaseException:
            self.close()
            raise
        self.number: int = loaded["session"]
        self.pid: int = loaded["pid"]  # on its host
        self.load_ms: float = loaded["load_ms"]
        self.device: dict[str, str] | None = loaded["device"]
        self.output_shapes: dict[str, list[int]] = loaded["output_shapes"] or {}  # as inferred
        self.run_seconds = 0.0  # as last seen
        self._paused = False

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self.channel.alive

    def close(self) -> None:
        self.channel.close()

    def _call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        return self.channel.call(operation, job, patience, session=self.number, **arguments)

    def _sent(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        return self.host.give_tensors(feeds, job) if self.stores_inputs and self.alive else feeds

    def run(self, feeds: dict[str, Any], timeout: float | None, job: Job) -> tuple[Outputs, float]:
        """The outputs by name, and the milliseconds that the model took."""
        patience = timeout and timeout + _GRACE_SECONDS
        try:
            answer = self._call("run", job, patience, feeds=self._sent(feeds, job), timeout=timeout)
        except RunTimeout:
            raise timeout_error(timeout) from None
        self.run_seconds = answer["ms"] / 1000
        return answer["outputs"], answer["ms"]

    def placement(self, job: Job) -> list[Placed] | None:
        """Where each node went. ONNX Runtime before 1.24 tells only after a run."""
        nodes = self._call("placement", job, 60)
        return None if nodes is None else [Placed(*node) for node in nodes]

    def stage(self, workload: Workload, job: Job) -> None:
        """Keep a workload in the worker, for `time`."""
        sent = workload.with_feeds(lambda feeds: self._sent(feeds, job))
        self._call("stage", job, limits.LOAD_SECONDS, kind=type(sent).__name__, **vars(sent))

    def time(
        self,
        job: Job,
        timeout: float | None,
        seconds: float,
        least: int,
        most: int,
        lead_in: bool = False,
    ) -> Timed:
        """`timeout` is that of one run."""
        slowest_run = min(timeout or 0, 20 * self.run_seconds + 1)
        patience = timeout and seconds + (least + 1) * slowest_run + timeout
        answer = self._call(
            "time", job, patience, seconds=seconds, least=least, most=most, lead_in=lead_in
        )
        samples = answer["samples_ns"].tolist()
        self.run_seconds = statistics.median(samples) / 1e9
        tokens = answer["tokens_ns"].tolist() if "tokens_ns" in answer else []
        return Timed(samples, answer["elapsed_ns"], tokens)

    def generate(
        self,
        generation: Generation,
        slot: int,
        on_token: Callable[[int, int, int], object],
        timeout: float | None,
        job: Job,
    ) -> None:
        """`on_token` returns True to stop.

        It takes a token, the nanoseconds until it came, and how many of the prompt's were cached.
        """

        def on_part(part: dict[str, Any]) -> bool:
            return any(on_token(token, at, part["reused"]) for token, at in part["tokens"])

        assert isinstance(self.channel, Worker)
        arguments = {"session": self.number, "slot": slot, **vars(generation)}
        self.channel.stream("generate", job, timeout, on_part, **arguments)

    def forget(self, slot: int) -> None:
        self._call("forget", Job(), 60, slot=slot)

    def score(self, tokens: list[int], picks: Any, timeout: float | None, job: Job) -> Outputs:
        """As `engine.scoring.score`."""
        return dict(self._call("score", job, timeout, tokens=tokens, picks=picks))

    def end_profiling(self, job: Job) -> Path:
        there = self._call("end_profiling", job, 300)
        return self.host.take(there, Path(self.spec.profile_prefix or "").parent, job)

    def pause(self, paused: bool) -> None:
        """An idle session's threads spin, and would take cores from the one being timed."""
        if paused != self._paused:  # Windows counts suspensions, and wants as many resumptions
            self._paused = paused
            self.host.pause(self.pid, paused)
