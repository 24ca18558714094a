"""A race: targets take turns in short slices, over several rounds of fresh processes.

Whatever disturbs the machine then hits neighbouring slices alike, and cancels in their ratio.
"""

import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime

import numpy as np

from gpux_tui import __version__
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_dims
from gpux_tui.bench.contestant import Contestant
from gpux_tui.bench.meters import LoadMeter
from gpux_tui.bench.notices import warn_of_row
from gpux_tui.bench.reference import Reference
from gpux_tui.bench.results import Result, Row
from gpux_tui.bench.statistics import judge_rows, summarise_row
from gpux_tui.data.sources import Sample, make_sample
from gpux_tui.model.dimensions import canonical_dims, sweep
from gpux_tui.project.opening import Project
from gpux_tui.providers.failures import OutOfMemory
from gpux_tui.providers.hardware import read_hardware, throttle_count, usable_cores
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import CPU_TARGET, Target, parse_target
from gpux_tui.providers.translation import emulated_precision
from gpux_tui.running.plans import typed_target

_ROUNDS = 3
_MOST_TURNS = 200  # in one round
_TURNS_WITH_RUNS = 12
_UPDATE_SECONDS = 0.5
_BUSY_SHARE = 0.2


@dataclass(frozen=True)
class Request:
    """Whatever is left unset comes from the config's `benchmark` section."""

    targets: Sequence[str] = ()
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input: str | None = None
    budget: float | None = None
    runs: int | None = None
    warmup: int | None = None
    goal: str | None = None


@dataclass(frozen=True)
class Entry:
    label: str
    target: Target
    project: Project | None = None  # another state of the project, as before a reload


@dataclass(frozen=True)
class Pace:
    budget: float
    runs: int | None = None
    warmup: int | None = None
    goal: str = "latency"
    rounds: int = _ROUNDS


def _spread(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


class Race:
    def __init__(
        self,
        project: Project,
        entries: Sequence[Entry],
        pace: Pace,
        job: Job,
        on_update: Callable[[Result], None] | None = None,
    ) -> None:
        self._project, self._entries, self._pace = project, entries, pace
        self._job, self._on_update = job, on_update
        self._load = LoadMeter()
        self._apart = False  # when the targets do not fit in memory together
        self._finished_rows: list[Row] = []
        self._began = self._updated = time.monotonic()
        self._span = (0.0, 1.0)  # of the whole progress, for the present round
        now = datetime.now().astimezone()
        self.result = Result(
            id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
            created=now.isoformat(timespec="milliseconds"),
            project=project.name,
            model=str(project.model.path),
        )

    def run(self, samples: Sequence[Sample | Row]) -> Result:
        """A Row in place of a sample says why that shape could not be made."""
        self._note_conditions([sample for sample in samples if isinstance(sample, Sample)])
        throttled = throttle_count()
        for index, sample in enumerate(samples):
            if isinstance(sample, Row):
                self._finished_rows += [
                    sample.model_copy(update={"target": e.label}) for e in self._entries
                ]
                self.result.winners[format_dims(sample.dims)] = None
            else:
                self._race_shape(sample, index / len(samples), 1 / len(samples))
        result = self.result
        result.targets = self._finished_rows
        winners = set(result.winners.values())
        result.winner = winners.pop() if len(winners) == 1 else None
        if (others := self._load.other_cores) > _BUSY_SHARE * usable_cores():
            result.warn(
                "busy",
                f"Other programs used {others:.1f} cores meanwhile. Stop them, and any gpux serve.",
            )
        if throttle_count() > throttled:
            result.warn(
                "throttled",
                "The processor was throttled. Check its cooling and the container's CPU limit.",
            )
        return result

    def _note_conditions(self, samples: Sequence[Sample]) -> None:
        hardware = read_hardware()
        heads = [
            np.asarray(v).reshape(-1)[:4096].tolist()
            for s in samples
            for v in s.feeds.values()
            if isinstance(v, np.ndarray)
        ]
        self.result.conditions = {
            "model_hash": self._project.model.content_hash(),
            "inputs": "generated" if any(s.generated for s in samples) else "real",
            "inputs_hash": cache_key(heads),
            "gpux_tui": __version__,
            "system": hardware.system,
            "processor": hardware.cpu.model,
            "usable_cores": hardware.cpu.usable_cores,
            "memory_bytes": hardware.memory_bytes,
            "gpus": [f"{gpu.name} ({gpu.driver})" for gpu in hardware.gpus],
            "tolerance": self._project.config.tolerance.model_dump(),
            **asdict(self._pace),
        }

    def _race_shape(self, sample: Sample, done: float, share: float) -> None:
        rivals = [
            Contestant(e.project or self._project, e.label, e.target, sample, self._job)
            for e in self._entries
        ]
        pace = self._pace
        rounds = pace.rounds if (pace.runs or math.inf) >= 2 * pace.rounds else 1
        try:
            self._publish(rivals, sample)
            for contestant in rivals:
                with contestant.failing_alone():
                    if contestant.prepare().state.software_adapter:
                        self.result.warn(
                            "software",
                            f"{contestant.row.target} ran on a software adapter, not a GPU.",
                        )
                    if emulated := emulated_precision(contestant.target):
                        self.result.warn("emulated", emulated)
            if any(contestant.running for contestant in rivals):
                reference = Reference(self._project, sample.feeds, self._job)
                for number in range(rounds):
                    self._span = (done + share * number / rounds, share / rounds)
                    runs = _spread(pace.runs, rounds)[number] if pace.runs else None
                    self._round(rivals, sample, reference, number, runs)
                if reference.error and any(contestant.running for contestant in rivals):
                    self.result.warn(
                        "no-reference",
                        f"Outputs are compared with the baseline's, since CPU failed: {reference.error.cause}",
                    )
        finally:
            for contestant in rivals:
                contestant.unload()
        for contestant in rivals:
            if contestant.running:
                contestant.row.status = "ok"
        self._publish(rivals, sample, final=True)
        self._finished_rows += [contestant.row for contestant in rivals]
        for row in (contestant.row for contestant in rivals if contestant.row.status == "ok"):
            warn_of_row(self.result, row)

    def _round(
        self,
        rivals: list[Contestant],
        sample: Sample,
        reference: Reference,
        number: int,
        runs: int | None,
    ) -> None:
        # One that would take many times its budget is measured in the first round only.
        waiting = [
            c
            for c in rivals
            if c.running and (runs or not number or c.run_seconds < self._pace.budget)
        ]
        waiting = waiting[::-1] if number % 2 else waiting
        while waiting:
            group = self._load_group(waiting, reference, number)
            self._publish(rivals, sample)
            with self._load.measuring():
                self._take_turns(group, runs, lambda: self._publish(rivals, sample, throttle=True))
            for contestant in group:
                with contestant.failing_alone():
                    contestant.retire()

    def _load_group(
        self, waiting: list[Contestant], reference: Reference, number: int
    ) -> list[Contestant]:
        """Take from `waiting` as many as can be loaded together."""
        group: list[Contestant] = []
        while waiting and not (self._apart and group):
            contestant = waiting[0]
            with contestant.failing_alone():
                try:
                    contestant.load(number, reference)
                except OutOfMemory:
                    if not group:
                        raise
                    contestant.unload()
                    self._apart = True
                    self.result.warn(
                        "one-at-a-time",
                        "The targets do not fit in memory together, so they were measured one at a "
                        "time, and small differences are less certain.",
                    )
                    continue
                self._job.say(f"Warming up {contestant.row.target}", self._span[0])
                contestant.warm_up(min(1.0, self._pace.budget / 2), self._pace.warmup)
                group.append(contestant)
            waiting.pop(0)
        return group

    def _take_turns(
        self, group: list[Contestant], runs: int | None, publish: Callable[[], None]
    ) -> None:
        seconds = self._pace.budget / self._pace.rounds
        wanted = {
            c: min(runs, _TURNS_WITH_RUNS)
            if runs
            else int(np.clip(seconds / c.slice_seconds, 2, _MOST_TURNS))
            for c in group
        }
        turns = max(wanted.values(), default=0)
        for turn in range(turns):
            self._job.say("Measuring", self._span[0] + self._span[1] * turn / turns)
            for contestant in group if turn % 2 else reversed(group):  # none always goes first
                count = wanted[contestant]
                if contestant.loaded and (turn + 1) * count // turns > turn * count // turns:
                    with contestant.failing_alone():
                        at_s = time.monotonic() - self._began
                        contestant.take_turn(
                            turn, at_s, _spread(runs, turns)[turn] if runs else None
                        )
            publish()

    def _publish(
        self, rivals: list[Contestant], sample: Sample, throttle: bool = False, final: bool = False
    ) -> None:
        too_soon = throttle and time.monotonic() - self._updated < _UPDATE_SECONDS
        if not final and (self._on_update is None or too_soon):
            return
        rows = [contestant.row for contestant in rivals]
        for row in rows:
            summarise_row(row, self._batch(sample))
        winner = judge_rows(rows, self._pace.goal)
        if final:
            self.result.winners[format_dims(sample.dims)] = winner
        self.result.targets = [*self._finished_rows, *rows]
        if self._on_update:
            self._on_update(self.result.snapshot())
        self._updated = time.monotonic()

    def _batch(self, sample: Sample) -> int:
        for port in self._project.model.inputs[:1]:
            if port.type.shape and not isinstance(port.type.shape[0], int):
                return sample.dims.get(port.type.shape[0] or f"{port.name}.0", 1)
        return 1


def default_targets(project: Project, job: Job) -> list[str]:
    ready = project.config.benchmark.targets or probe_machine(job).ready_targets() or [CPU_TARGET]
    return list(map(str, ready))


def _samples(project: Project, request: Request) -> list[Sample | Row]:
    def by_model_name(dims: Mapping[str, Sequence[int]]) -> dict[str, Sequence[int]]:
        inputs = project.model.inputs
        return {
            known: sizes
            for name, sizes in dims.items()
            for known in canonical_dims(inputs, {name: sizes[0]})
        }

    has_input = request.input or project.config.benchmark.input
    stored = {} if has_input else by_model_name(project.config.benchmark.dims)
    shapes = sweep({**stored, **by_model_name(request.dims)})
    samples: list[Sample | Row] = []
    for dims in shapes:
        try:
            samples.append(make_sample(project, dims, request.input))
        except InputError as error:
            if len(shapes) == 1:
                raise
            samples.append(
                Row(target="", dims=project.dims(dims), status="failed", error=str(error))
            )
    return samples


def benchmark(
    project: Project, request: Request, job: Job, on_update: Callable[[Result], None] | None = None
) -> Result:
    stored = project.config.benchmark
    if request.goal not in (None, "latency", "throughput"):
        raise GpuxError(f'Unknown goal "{request.goal}".', "Choose latency or throughput.")
    entries = [Entry(text.strip(), typed_target(project, text)) for text in request.targets]
    samples = _samples(project, request)
    entries = entries or [Entry(text, parse_target(text)) for text in default_targets(project, job)]
    pace = Pace(
        budget=request.budget or stored.budget,
        runs=request.runs or (None if request.budget else stored.runs),
        warmup=stored.warmup if request.warmup is None else request.warmup,
        goal=request.goal or stored.goal,
    )
    return Race(project, entries, pace, job, on_update).run(samples)
