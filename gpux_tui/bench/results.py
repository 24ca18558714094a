"""A benchmark as it is stored: raw samples and conditions, with the summaries drawn from them."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.records import Record
from gpux_tui.base.text import format_dims
from gpux_tui.compare.parity import Parity
from gpux_tui.model.shapes.dimensions import NEW_TOKENS, PROMPT_TOKENS
from gpux_tui.providers.targets import Target, parse_target

Verdict = Literal["baseline", "faster", "slower", "tie"]


class Slice(BaseModel):
    """One target's turn."""

    turn: int
    at_s: float  # since the race began
    elapsed_ns: int
    samples_ns: list[int]
    tokens_ns: list[list[int]] = []  # of each generation, the time that each token took


class ProcessTimings(BaseModel):
    """One fresh worker's life."""

    round: int
    load_ms: float
    first_run_ms: float
    warmup_ns: list[int] = []
    settled: bool = True
    slices: list[Slice] = []

    def snapshot(self) -> "ProcessTimings":
        return self.model_copy(update={"slices": [*self.slices], "warmup_ns": [*self.warmup_ns]})


class DeviceUse(BaseModel):
    name: str
    peak_memory_bytes: int | None = None
    load_percent: float | None = None
    power_w: float | None = None
    energy_mj: float | None = None  # for one inference
    throttled_by: list[str] = []


class RaceRow(BaseModel):
    """One target at one shape."""

    target: str
    dims: dict[str, int] = {}
    status: Literal["ok", "failed", "running"] = "running"
    incomplete: bool = False  # it failed only in that the race stopped, and keeps its times
    error: str | None = None
    error_node: str | None = None
    log: str = ""
    provider: str | None = None
    env: str | None = None
    host: str | None = None  # as ssh names it; None for this machine
    machine: str | None = None  # equal for rows that shared their cores, and so their noise
    hardware: str | None = None  # of that host
    runtime: str | None = None
    options: dict[str, Any] = {}
    model_hash: str | None = None
    median_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    mean_ms: float | None = None
    runs: int = 0
    throughput: float | None = None  # inferences a second, over all streams
    items_per_s: float | None = None  # the same, times the batch
    ttft_ms: float | None = None  # these are a generation's
    prompt_tokens_per_second: float | None = None
    tokens_per_second: float | None = None  # after the first
    between_tokens_p50_ms: float | None = None
    between_tokens_p95_ms: float | None = None
    between_tokens_p99_ms: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    parity: Parity | None = None
    load_ms: float | None = None
    first_run_ms: float | None = None
    peak_memory_bytes: int | None = None
    device: DeviceUse | None = None
    placement: dict[str, int] | None = None
    ran_on: str | None = None  # another runtime's device or delegates
    node_share: float | None = None
    cpu_nodes: list[tuple[str, str]] = []  # name and operator, of those the provider left
    attention_on_cpu: bool = False  # although another provider was asked for
    process_medians_ms: list[float] = []
    processes: list[ProcessTimings] = []  # last, so that the history can skip it

    @property
    def parsed_target(self) -> Target:
        """Equal for every spelling of one target. `target` is the text that was typed."""
        with suppress(GpuxError):  # a stored row may name what this version does not know
            return parse_target(self.target)
        return Target(self.target)

    @property
    def slices(self) -> list[Slice]:
        return [piece for process in self.processes for piece in process.slices]

    @property
    def differs(self) -> bool:
        return self.parity is not None and self.parity.status == "differ"

    @property
    def unchecked(self) -> bool:
        """Its outputs were empty, constant or random, so a wrong answer would have passed too."""
        return self.parity is not None and not self.parity.compared

    def samples_ms(self) -> np.ndarray:
        samples = np.concatenate([[], *(piece.samples_ns for piece in self.slices)])
        return np.asarray(samples / 1e6)

    def tokens_ms(self) -> np.ndarray:
        """A row for each generation. Its first time is that to the first token."""
        runs = [run for piece in self.slices for run in piece.tokens_ns]
        return np.asarray(np.array(runs or np.empty((0, 1))) / 1e6)


class RaceWarning(BaseModel):
    code: str
    message: str


class Result(Record):
    id: str
    created: str
    project: str
    model: str
    conditions: dict[str, Any] = {}
    sample: str | None = None  # the data that was timed, in words
    winner: str | None = None
    winners: dict[str, str | None] = {}  # for each shape
    warnings: list[RaceWarning] = []
    stopped: str | None = None  # why the race did not finish
    targets: list[RaceRow] = []  # last, so that the history can skip the rows' samples

    @property
    def by_shape(self) -> dict[str, list[RaceRow]]:
        shapes: dict[str, list[RaceRow]] = {}
        for row in self.targets:
            shapes.setdefault(format_dims(row.dims), []).append(row)
        return shapes

    @property
    def generates(self) -> bool:
        return any(PROMPT_TOKENS in row.dims and NEW_TOKENS in row.dims for row in self.targets)

    def is_winner(self, row: RaceRow) -> bool:
        return self.winners.get(format_dims(row.dims)) == row.target and not row.differs

    def warn(self, code: str, message: str) -> None:
        if (warning := RaceWarning(code=code, message=message)) not in self.warnings:
            self.warnings.append(warning)

    @property
    def lacks_reference(self) -> bool:
        """Whether CPU could not run the original model."""
        return any(notice.code == "no-reference" for notice in self.warnings)

    def stop(self, reason: str) -> None:
        """End early. Unfinished rows keep their times, but get no verdict and cannot win."""
        self.stopped, self.winner = reason, None
        for row in self.targets:
            if row.status == "running":
                row.status, row.incomplete, row.error = "failed", True, reason
                row.verdict = row.interval = None

    def snapshot(self) -> "Result":
        """A copy that the race will not change. Slices never change, so they are shared."""
        rows = [
            row.model_copy(update={"processes": [process.snapshot() for process in row.processes]})
            for row in self.targets
        ]
        return self.model_copy(
            update={"targets": rows, "warnings": [*self.warnings], "winners": {**self.winners}}
        )

    def without_samples(self) -> dict[str, Any]:
        return self.model_dump(exclude={"targets": {"__all__": {"processes", "log"}}})
