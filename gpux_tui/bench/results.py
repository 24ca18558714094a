"""A benchmark as it is stored: raw samples and conditions, with the summaries drawn from them."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.advice_field import AdviceText
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.records import Record
from gpux_tui.base.text import format_dims
from gpux_tui.bench.figures import AUDIO, Figures, figures_for
from gpux_tui.bench.goals import Goal, goal_or_latency
from gpux_tui.compare.parity import Parity
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.reports.invocation import Invocation

Verdict = Literal["baseline", "faster", "slower", "tie"]
NS_PER_MS = 1e6


class Slice(BaseModel):
    """The runs that one target made in one turn."""

    turn: int
    at_s: float  # These seconds are counted from the start of the race.
    elapsed_ns: int
    samples_ns: list[int]
    cpu_ns: int | None = None  # This is the processor time of all of the worker's threads.
    tokens_ns: list[list[int]] = []  # For each generation, this has the time of each token.
    is_mixed: bool = False  # Its runs are different recordings, so their mean is its latency.
    parts_ns: dict[str, int] = {}  # A model of several parts spent this long in each.


class ProcessTimings(BaseModel):
    """Everything that was timed in one fresh worker process."""

    round: int
    load_ms: float
    first_run_ms: float
    warmup_ns: list[int] = []
    settled: bool = True  # This is whether the times became steady during the warm-up.
    peak_bytes: int | None = None  # This adds the peaks of the host and of any GPU.
    slices: list[Slice] = []

    def snapshot(self) -> "ProcessTimings":
        return self.model_copy(update={"slices": [*self.slices], "warmup_ns": [*self.warmup_ns]})


class DeviceUse(BaseModel):
    """What a GPU reported while a target ran on it."""

    name: str
    peak_memory_bytes: int | None = None
    load_percent: float | None = None
    power_w: float | None = None
    energy_mj: float | None = None  # This is the energy of one inference.
    throttled_by: list[str] = []


class MemoryGrowth(BaseModel):
    """A worker's resident memory before and after it ran the data's shapes in their order."""

    runs: int
    before_bytes: int
    after_bytes: int


class RaceRow(BaseModel):
    """The measurements of one target at one shape."""

    target: str
    dims: dict[str, int] = {}
    status: Literal["ok", "failed", "running"] = "running"
    incomplete: bool = False  # Such a row failed only because the race stopped, and has its times.
    error: AdviceText | None = None
    error_node: str | None = None
    log: str = ""

    # Where and how it ran
    provider: str | None = None
    env: str | None = None
    host: str | None = None  # This is ssh's name for the host, or None for this machine.
    machine: str | None = None  # Rows with the same machine shared their cores, and so their noise.
    hardware: str | None = None  # This describes a remote host.
    runtime: str | None = None
    options: dict[str, Any] = {}
    model_hash: str | None = None

    # The times of whole runs
    median_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    mean_ms: float | None = None
    runs: int = 0
    throughput: float | None = None  # This counts inferences a second, over all streams.
    items_per_s: float | None = None  # This is the throughput times the batch size.
    cpu_ms: float | None = None  # This is the mean processor time of a run, over all threads.
    idle_cores: float | None = None  # Spinning threads keep so many busy just after a run.

    # An answer takes these steps besides the run, such as decoding an image.
    steps_ms: dict[str, float] | None = None

    # The speed on audio
    audio_seconds: float | None = None  # This is the mean of a run, without any padding.
    times_real_time: float | None = None  # So many seconds are done in one, over all streams.
    part_shares: dict[str, float] | None = None  # Each part takes this share of a run.

    # The times within a generation
    ttft_ms: float | None = None
    prompt_tokens_per_second: float | None = None
    tokens_per_second: float | None = None  # The first token is left out.
    between_tokens_p50_ms: float | None = None
    between_tokens_p95_ms: float | None = None
    between_tokens_p99_ms: float | None = None

    # The comparison with the baseline's times and the reference's outputs
    goal: str = "latency"  # The speed-up and the verdict compare this.
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    parity: Parity | None = None

    # Loading, memory and the placement of nodes
    load_ms: float | None = None
    first_run_ms: float | None = None
    peak_memory_bytes: int | None = None
    growth: MemoryGrowth | None = None
    device: DeviceUse | None = None
    placement: dict[str, int] | None = None  # This counts the nodes of each provider.
    ran_on: str | None = None  # A runtime other than ONNX Runtime names its device or delegates.
    node_share: float | None = None
    cpu_nodes: list[tuple[str, str]] = []  # Each node left to the CPU has a name and an operator.
    attention_on_cpu: bool = False  # It is true only if another provider was asked for.

    process_medians_ms: list[float] = []
    processes: list[ProcessTimings] = []  # This must come last, so that the history can skip it.

    @property
    def parsed_target(self) -> Target:
        """Return a value that is equal for every spelling of the target's text."""
        try:
            return parse_target(self.target)
        except GpuxError:  # A stored row may name something that this version does not know.
            return Target(self.target)

    @property
    def slices(self) -> list[Slice]:
        return [piece for process in self.processes for piece in process.slices]

    @property
    def differs(self) -> bool:
        return self.parity is not None and self.parity.status == "differ"

    @property
    def unchecked(self) -> bool:
        """Return whether the outputs were empty, constant or random, so that any would pass."""
        return self.parity is not None and not self.parity.compared

    @property
    def kl(self) -> float | None:
        """Return the KL divergence from the reference, if the row was judged on data."""
        if self.parity and self.parity.grade:
            return self.parity.grade.kl
        return None

    @property
    def encoder_share(self) -> float | None:
        return (self.part_shares or {}).get("encoder")

    @property
    def decoder_share(self) -> float | None:
        return (self.part_shares or {}).get("decoder")

    def cost(self, goal: str) -> float | None:
        """Return the milliseconds or bytes that the goal minimizes, or None if they are unknown."""
        if self.incomplete:
            return None
        if goal == "cpu":
            return self.cpu_ms
        if goal == "memory":
            on_device = self.device.peak_memory_bytes if self.device else None
            return (self.peak_memory_bytes or 0) + (on_device or 0) or None
        if goal == "throughput" and self.throughput:
            return 1000 / self.throughput
        return self.median_ms

    def samples_ms(self) -> np.ndarray:
        slices = self.slices
        if not slices:
            return np.empty(0)
        samples_ns = np.concatenate([piece.samples_ns for piece in slices])
        return np.asarray(samples_ns / NS_PER_MS)

    def tokens_ms(self) -> np.ndarray:
        """Return the time of each token, with a row for each generation."""
        generations = [times for piece in self.slices for times in piece.tokens_ns]
        if not generations:
            return np.empty((0, 1))
        return np.asarray(np.array(generations) / NS_PER_MS)

    def snapshot(self) -> "RaceRow":
        processes = [process.snapshot() for process in self.processes]
        return self.model_copy(update={"processes": processes})


class RaceWarning(BaseModel):
    code: str
    message: AdviceText


class Result(Record):
    """A whole benchmark, with a row for each target and shape."""

    id: str
    created: str
    project: str
    model: str
    conditions: dict[str, Any] = {}
    sample: str | None = None  # This describes the data or audio that was timed, if any was.
    invocation: Invocation | None = None  # This command repeats the benchmark.
    winner: str | None = None
    winners: dict[str, str | None] = {}  # Each shape has a winner of its own.
    warnings: list[RaceWarning] = []
    stopped: AdviceText | None = None  # This says why the race did not finish.
    targets: list[RaceRow] = []  # This must come last, so that the history can skip the samples.

    @property
    def by_shape(self) -> dict[str, list[RaceRow]]:
        shapes: dict[str, list[RaceRow]] = {}
        for row in self.targets:
            shapes.setdefault(format_dims(row.dims), []).append(row)
        return shapes

    @property
    def figures(self) -> Figures:
        """Return the figures that the rows have. All of them time the same kind of workload."""
        if any(row.audio_seconds for row in self.targets):
            return AUDIO
        return figures_for(self.targets[0].dims if self.targets else {})

    @property
    def goal(self) -> Goal:
        return goal_or_latency(self.conditions.get("goal"))

    @property
    def has_remote_rows(self) -> bool:
        return any(row.host for row in self.targets)

    @property
    def lacks_reference(self) -> bool:
        """Return whether the original model failed to run on CPU."""
        return any(warning.code == "no-reference" for warning in self.warnings)

    def is_winner(self, row: RaceRow) -> bool:
        return self.winners.get(format_dims(row.dims)) == row.target and not row.differs

    def warn(self, code: str, message: str) -> None:
        warning = RaceWarning(code=code, message=message)
        if warning not in self.warnings:
            self.warnings.append(warning)

    def stop(self, reason: str) -> None:
        """End the race early. Unfinished rows keep their times, but have no verdict."""
        self.stopped = reason
        self.winner = None
        for row in self.targets:
            if row.status == "running":
                row.status = "failed"
                row.incomplete = True
                row.error = reason
                row.verdict = None
                row.interval = None

    def snapshot(self) -> "Result":
        """Return a copy that the race will not change. Slices never change, so they are shared."""
        copies = {
            "targets": [row.snapshot() for row in self.targets],
            "warnings": list(self.warnings),
            "winners": dict(self.winners),
        }
        return self.model_copy(update=copies)

    def without_samples(self) -> dict[str, Any]:
        return self.model_dump(exclude={"targets": {"__all__": {"processes", "log"}}})
