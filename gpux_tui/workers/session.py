"""A model that is loaded in a worker."""

import statistics
from collections.abc import Callable, Sequence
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
_GRACE_SECONDS = 1.0  # A run has this long to stop by itself before its worker is killed.
_QUICK_REQUEST_SECONDS = 60
_WRITE_PROFILE_SECONDS = 300
_MAX_SLOWDOWN = 20  # A timed run may take this many times as long as the last, and a second more.


class PlacedNode(NamedTuple):
    """A node, with the provider that runs it."""

    provider: str
    name: str
    op: str
    partition: int = 0


class Timings(NamedTuple):
    """The times of a series of runs."""

    samples_ns: list[int]
    elapsed_ns: int
    cpu_ns: int
    tokens_ns: list[list[int]]  # For each generation, this has the time of each token.


class Channel(Protocol):
    """A way to call the engine's operations. `patience` is the seconds to wait for an answer."""

    alive: bool

    def call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any: ...
    def close(self) -> None: ...


class Session(AbstractContextManager["Session"]):
    """A loaded model. Unless it is given a channel, it starts a worker of its own."""

    def __init__(
        self,
        environment: Environment,
        spec: SessionSpec,
        job: Job,
        patience: float = limits.LOAD_SECONDS,
        channel: Channel | None = None,
    ) -> None:
        self.host = environment.host
        self.spec = spec
        self.stores_inputs = False  # Keeping inputs on the host suits those that will come again.
        self.run_seconds = 0.0  # This is the latest estimate of one run's time.
        self._paused = False
        host_spec = self._send_files(spec, job)
        self.channel = channel or Worker(environment)
        try:
            loaded = self.channel.call("load", job, patience, spec=asdict(host_spec))
            self._fetch_optimized_model(host_spec, job)
        except BaseException:
            if channel is None:  # A channel that was given may hold other sessions.
                self.close()
            raise
        self.number: int = loaded["session"]
        self.pid: int = loaded["pid"]  # The process is on the session's host.
        self.load_ms: float = loaded["load_ms"]
        self.device: dict[str, str] | None = loaded["device"]
        # These are the shapes that the runtime inferred.
        self.output_shapes: dict[str, list[int]] = loaded["output_shapes"] or {}

    def _send_files(self, spec: SessionSpec, job: Job) -> SessionSpec:
        """Give the model to the host, and return the spec with the paths that it has there."""
        files = [Path(file) for file in (spec.model, *spec.data_files)]
        return replace(
            spec,
            model=self.host.give(files, job),
            save_optimized=self._path_on_host(spec.save_optimized),
            profile_prefix=self._path_on_host(spec.profile_prefix),
            decoder_part=self._send_files(spec.decoder_part, job) if spec.decoder_part else None,
        )

    def _path_on_host(self, path: str | None) -> str | None:
        return self.host.place_for(path) if path else None

    def _fetch_optimized_model(self, host_spec: SessionSpec, job: Job) -> None:
        if not (self.spec.save_optimized and host_spec.save_optimized):
            return
        folder = Path(self.spec.save_optimized).parent
        self.host.take(host_spec.save_optimized, folder, job)
        if not self.spec.profile_prefix:  # A profile reads only the graph, and not the weights.
            self.host.take(host_spec.save_optimized + ".data", folder, job)

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self.channel.alive

    def close(self) -> None:
        self.channel.close()

    def _call(self, operation: str, job: Job, patience: float | None, **arguments: Any) -> Any:
        return self.channel.call(operation, job, patience, session=self.number, **arguments)

    def _feeds_to_send(self, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
        if self.stores_inputs and self.alive:
            return self.host.give_tensors(feeds, job)
        return feeds

    def run(self, feeds: dict[str, Any], timeout: float | None, job: Job) -> tuple[Outputs, float]:
        """Return the outputs by name, and the milliseconds that the model took."""
        patience = timeout + _GRACE_SECONDS if timeout else None
        try:
            feeds = self._feeds_to_send(feeds, job)
            answer = self._call("run", job, patience, feeds=feeds, timeout=timeout)
        except RunTimeout:
            raise timeout_error(timeout) from None
        self.run_seconds = answer["ms"] / 1000
        return answer["outputs"], answer["ms"]

    def placement(self, job: Job) -> list[PlacedNode] | None:
        """Return where each node went. ONNX Runtime before 1.24 tells only after a run."""
        nodes = self._call("placement", job, _QUICK_REQUEST_SECONDS)
        if nodes is None:
            return None
        return [PlacedNode(*node) for node in nodes]

    def take_part_times(self, job: Job) -> dict[str, int]:
        """Return the nanoseconds that each part has run since the last call, if there are parts."""
        return dict(self._call("take_part_times", job, _QUICK_REQUEST_SECONDS))

    def decoder_inputs(self, feeds: dict[str, Any], one_step: bool, job: Job) -> dict[str, Any]:
        """Run `EncoderDecoder.decoder_inputs` in the worker."""
        patience = limits.LOAD_SECONDS
        return dict(self._call("decoder_inputs", job, patience, feeds=feeds, one_step=one_step))

    def stage(self, workload: Workload, job: Job) -> None:
        """Keep a workload in the worker, for `time` to run."""
        sent = workload.with_feeds(lambda feeds: self._feeds_to_send(feeds, job))
        self._call("stage", job, limits.LOAD_SECONDS, kind=type(sent).__name__, **vars(sent))

    def _patience_for_slice(self, run_timeout: float, seconds: float, min_runs: int) -> float:
        slowest_run = min(run_timeout, _MAX_SLOWDOWN * self.run_seconds + 1)
        runs_with_lead_in = min_runs + 1
        return seconds + runs_with_lead_in * slowest_run + run_timeout

    def time(
        self,
        job: Job,
        timeout: float | None,
        seconds: float,
        min_runs: int,
        max_runs: int,
        lead_in: bool = False,
    ) -> Timings:
        """Time the staged workload as `time_slice` does. The timeout is for one run."""
        patience = self._patience_for_slice(timeout, seconds, min_runs) if timeout else None
        bounds = {"seconds": seconds, "min_runs": min_runs, "max_runs": max_runs}
        answer = self._call("time", job, patience, lead_in=lead_in, **bounds)
        samples_ns = answer["samples_ns"].tolist()
        self.run_seconds = statistics.median(samples_ns) / 1e9
        tokens_ns = answer["tokens_ns"].tolist() if "tokens_ns" in answer else []
        return Timings(samples_ns, answer["elapsed_ns"], answer["cpu_ns"], tokens_ns)

    def idle_cores(self, seconds: float, job: Job) -> float:
        """Return how many cores the worker keeps busy while it has nothing to do."""
        return float(self.channel.call("idle_cores", job, _QUICK_REQUEST_SECONDS, seconds=seconds))

    def time_in_turn(
        self, others: Sequence["Session"], rounds: int, timeout: float, job: Job
    ) -> list[list[int]]:
        """Run the staged workloads of one worker in turn, and return each round's nanoseconds."""
        numbers = [session.number for session in (self, *others)]
        patience = 2 * (rounds + 1) * timeout if timeout else None
        answer = self.channel.call("time_in_turn", job, patience, sessions=numbers, rounds=rounds)
        return list(answer)

    def generate(
        self,
        generation: Generation,
        slot: int,
        on_token: Callable[[int, int, int], object],
        timeout: float | None,
        job: Job,
    ) -> None:
        """Generate tokens, and keep their cache in the slot unless that is 0.

        `on_token` takes a token, the nanoseconds until it came, and how many of the prompt's
        tokens were cached. It returns True to stop.
        """

        def on_part(part: dict[str, Any]) -> bool:
            for token, elapsed_ns in part["tokens"]:
                should_stop = on_token(token, elapsed_ns, part["reused"])
                if should_stop:
                    return True
            return False

        assert isinstance(self.channel, Worker)
        arguments = {"session": self.number, "slot": slot, **vars(generation)}
        self.channel.stream("generate", job, timeout, on_part, **arguments)

    def forget(self, slot: int) -> None:
        """Free the cache that a generation left in a slot."""
        self._call("forget", Job(), _QUICK_REQUEST_SECONDS, slot=slot)

    def score(self, tokens: list[int], picks: Any, timeout: float | None, job: Job) -> Outputs:
        """Run `engine.scoring.score` in the worker."""
        return dict(self._call("score", job, timeout, tokens=tokens, picks=picks))

    def end_profiling(self, job: Job) -> Path:
        """Stop profiling, and return the profile's file on this machine."""
        path_on_host = self._call("end_profiling", job, _WRITE_PROFILE_SECONDS)
        folder = Path(self.spec.profile_prefix or "").parent
        return self.host.take(path_on_host, folder, job)

    def pause(self, paused: bool) -> None:
        """Suspend or resume the worker, whose idle threads spin and would slow one being timed."""
        if paused != self._paused:  # Windows counts suspensions, and wants as many resumptions.
            self._paused = paused
            self.host.pause(self.pid, paused)
